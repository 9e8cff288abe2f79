from dataclasses import dataclass, replace

import numpy as np
import pytest

import trajbench as tb
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.fits.masses import Masses


def method(velocity, outputs=("velocity",), parts=lambda data: [], **members):
    def solve(self, data, priors, rng):
        return Solution([Direct(velocity=velocity(data)), *parts(data)])

    members = {"name": "faulty", "family": "test", "outputs": frozenset(outputs), "solve": solve, **members}
    return dataclass(frozen=True, kw_only=True)(type("Faulty", (tb.Estimator,), members))()


def sound(data):
    return -data.x


def fit_that(change):
    return lambda self, data, priors=None, rng=None: change(tb.Estimator.fit(self, data, priors, rng))


def editing_priors(self, data, priors=None, rng=None):
    if getattr(priors, "growth", None) is not None:
        priors.growth[0] = 7
    return tb.Estimator.fit(self, data, priors, rng)


def unsorted(fit):
    return replace(fit, _frame=replace(fit._frame, order=np.arange(len(fit.data))))


def counted(data):
    sizes = np.array([len(cloud) for cloud in data.clouds])
    return [Masses(data.times, sizes / sizes[0])]


FAULTS = [
    ("check_outputs: velocity has shape", method(lambda data: data.x[:, :1])),
    ("check_outputs: velocity is not finite", method(lambda data: data.x * np.nan)),
    ("check_outputs: no part gives", method(sound, ["velocity", "growth"])),
    ("check_same_seed", method(lambda data: np.random.default_rng().normal(size=data.x.shape))),
    ("check_inputs_unchanged", method(sound, fit=editing_priors)),
    ("check_row_order", method(sound, fit=fit_that(unsorted))),
    ("check_units", replace(method(lambda data: np.tanh(data.x)), rescale=False)),
    ("check_sample_sizes_are_not_mass", method(sound, ["mass"], counted)),
    ("check_tiny_snapshots", method(lambda data: data.x * (np.nan if len(data.clouds[0]) < 2 else 1))),
    ("check_too_few_iterations", method(sound, max_iter=9, __annotations__={"max_iter": int})),
    ("check_bad_input: it starts work on no times", method(sound, why_not=lambda *_: None)),
]


def test_a_sound_method_passes():
    tb.testing.check_estimator(method(sound))


@pytest.mark.parametrize(("message", "estimator"), FAULTS, ids=[message for message, _ in FAULTS])
def test_each_fault_is_caught(message, estimator):
    with pytest.raises(AssertionError, match=f"faulty fails {message}"):
        tb.testing.check_estimator(estimator)
