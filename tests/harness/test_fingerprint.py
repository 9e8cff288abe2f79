import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import trajbench as tb
from trajbench.core import registry
from trajbench.harness.fingerprint import Fingerprints
from trajbench.harness.tasks import perform

SOURCE = '''
import functools
import numba
import numpy as np
LIMIT = 3
TABLE = {"a": np.arange(3), "b": {1, 2}}
def unused():
    return 1
@numba.njit(fastmath=False)
def kernel(x):
    return x + 10
@functools.cache
def cached(y=20):
    return y
def maker(k):
    return lambda: k
inner = maker(30)
class Base:
    """Words."""
    shift = 40
    @property
    def size(self):
        return 50
class Method(Base):
    def solve(self):
        "Other words."
        return [kernel(LIMIT) + cached() + inner() + TABLE["a"] for _ in range(60)] + np.sin(Method)
'''


def digest(source):
    exec(source, scope := {"__name__": "__main__"})
    return Fingerprints().of(scope["Method"]()).digest


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((f"{n}", f"{n + 1}") for n in (10, 20, 30, 40, 50, 60)),
        ("LIMIT = 3", "LIMIT = 3.0"),
        ("arange(3)", "arange(4)"),
        ("{1, 2}", "{1, 3}"),
        ("x + 10", "x - 10"),
        ("fastmath=False", "fastmath=True"),
        ("np.sin", "np.cos"),
    ],
)
def test_any_code_that_is_reached_counts(old, new):
    assert digest(SOURCE.replace(old, new)) != digest(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("return 1\n", "return 2\n"),
        ("Words", "New words"),
        ("Other words", "More"),
        ("\nclass", "\n\n# Why\nclass"),
    ],
)
def test_nothing_else_does(old, new):
    assert digest(SOURCE.replace(old, new)) == digest(SOURCE)


def test_a_method_depends_on_the_numerics_that_it_uses():
    def sources(*things):
        return {name.rpartition(".")[2] for name in Fingerprints().of(*things).sources}

    assert {"sinkhorn", "gibbs", "simd", "descent", "couplings", "frame"} <= sources(tb.estimator("wot"))
    assert not {"global_transport", "exact_ot", "scenario"} & sources(tb.estimator("wot"), perform)
    assert "sinkhorn" not in sources(tb.estimator("stationary"))
    assert "sinkhorn" in sources(lambda: tb.sinkhorn)
    assert "global_transport" in sources(lambda: tb.estimator("gwot"))


def test_use_changes_no_digest_and_neither_does_a_new_process():
    code = """
from trajbench.core import registry
from trajbench.harness.fingerprint import Fingerprints
from trajbench.harness.tasks import perform
things = [*map(registry.estimator, registry.built_in_names()), *registry.scenarios().values(), perform]
digest = Fingerprints().of(things).digest
"""
    simulation = tb.simulate("bistable", rng=0)
    tb.estimator("wot").fit(simulation.data, simulation.priors).fates()
    exec(code, scope := {})
    env = {**os.environ, "PYTHONHASHSEED": "7"}
    assert subprocess.check_output(
        [sys.executable, "-c", f"{code}print(digest)"], env=env, text=True
    ).split() == [scope["digest"]]


def test_two_functions_of_one_name_are_not_confused():
    scenario, first, second = registry.scenarios()["ou"], (lambda x: x[:, 0] ** 2), (lambda x: x[:, 1] ** 2)
    prints = Fingerprints()
    assert prints.of(scenario.changed(birth=first, death=second)) != prints.of(
        scenario.changed(birth=second, death=first)
    )


def test_arrays_count_by_content():
    prints, x = Fingerprints(), np.arange(6.0).reshape(2, 3)
    assert prints.of(x) == prints.of(np.asfortranarray(x)) != prints.of(x.reshape(3, 2))
    assert (
        prints.of(sparse.csr_array(x)) == prints.of(sparse.csr_array(x)) != prints.of(sparse.csr_array(2 * x))
    )


VALUES = st.recursive(
    st.none() | st.integers(0, 2) | st.text("a,'", max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("a", max_size=1), inner, max_size=2),
)


@given(VALUES, VALUES)
def test_values_share_a_digest_only_if_they_are_equal(first, second):
    prints = Fingerprints()
    assert (prints.of(first) == prints.of(second)) == (repr(first) == repr(second))


def test_no_scenarios_digest_depends_on_numpys_global_state():
    """A scipy.stats object holds that state, and would make a resumed run simulate again."""

    def digests():
        prints = Fingerprints()
        return [prints.of(scenario.simulate).digest for scenario in registry.scenarios().values()]

    before = digests()
    np.random.random()  # noqa: NPY002
    assert digests() == before
