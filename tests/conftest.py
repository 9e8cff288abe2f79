import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets that TRAJBENCH_DATA names."""
    if not os.environ.get("TRAJBENCH_DATA"):
        pytest.skip("TRAJBENCH_DATA is not set")
    return Path(os.environ["TRAJBENCH_DATA"])
