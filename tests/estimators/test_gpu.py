"""Every network on a GPU. These are skipped where there is none."""

import numpy as np
import pytest
import torch

import trajbench as tb
from trajbench.estimators.trained import Trained
from trajbench.testing.examples import answers, example

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("name", [n for n in tb.estimator_names() if isinstance(tb.estimator(n), Trained)])
def test_it_trains_there_and_gives_all_its_outputs(name):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    fit = tb.estimator(name, device="cuda").with_preset("smoke").fit(*example(), rng=0)
    assert torch.cuda.max_memory_allocated() > before
    found = answers(fit)
    on_the_cpu = answers(tb.estimator(name).with_preset("smoke").fit(*example(), rng=0))
    assert found.keys() == on_the_cpu.keys()
    for output, values in on_the_cpu.items():
        assert np.isfinite(found[output]).all() or not np.isfinite(values).all(), output
