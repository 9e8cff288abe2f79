import numpy as np
import pytest

import trajbench as tb

DATA = tb.Snapshots(np.arange(4.0), [0.1, 0.1, 0.3, 0.3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sigma": -0.5}, "sigma must be above 0, but it is -0.5"),
        ({"sigma": "1"}, "sigma must be a finite number"),
        ({"root": -1}, "root .* it is -1"),
        ({"root": 4}, "root names row 4, but the rows run from 0 to 3"),
        ({"terminal": {"a": [1, 2], "b": [2]}}, "Row 2 is in two terminal states, 'a' and 'b'"),
        ({"terminal": {"a": []}}, "one or more row numbers"),
        ({"terminal": {"a": [True, False]}}, "a mask of 2 cells, but there are 4"),
        ({"terminal": {"a": [False, True, False, False], "b": [1]}}, "Row 1 is in two"),
        ({"terminal": [1]}, "must map"),
        ({"growth": [0, np.nan, 0, 0]}, "growth has nan at row 1"),
        ({"growth": lambda x: x}, "one rate for each of 2 cells"),
        ({"population": {0.1: 1, 0.3: 0}}, r"population\[0.3\] must be above 0"),
        ({"population": {0.1: 1}}, "no size for time '0.3'"),
    ],
)
def test_bad_priors(arguments, message):
    with pytest.raises(tb.InputError, match=message):
        tb.Priors(**arguments).matched_to(DATA)


@pytest.mark.parametrize(
    ("growth", "expected"),
    [(2, [2, 2, 2, 2]), (lambda x: x[:, 0], [0, 1, 2, 3]), (lambda x, t: x[:, 0] + t, [0.1, 1.1, 2.3, 3.3])],
)
def test_growth_becomes_a_rate_for_each_cell(growth, expected):
    np.testing.assert_allclose(tb.Priors(growth=growth).matched_to(DATA).growth, expected)


def test_population_matches_times_stored_in_single_precision():
    data = DATA.replace(time=DATA.time.astype(np.float32))
    fit = tb.estimator("independent").fit(data, tb.Priors(population={0.1: 200, 0.3: 500}))
    assert fit.mass(0.3) == pytest.approx(2.5)


@pytest.mark.parametrize(
    ("call", "nearest"),
    [
        (lambda: tb.estimator("GWOT"), "gwot"),
        (lambda: tb.estimator("entropic_ot"), "entropic-ot"),
        (lambda: tb.estimator("gwot", regularization=1), "regularisation"),
        (lambda: tb.simulate("bistabel"), "bistable"),
        (lambda: tb.simulate("ou", ncells=3), "n_cells"),
        (lambda: tb.run("quik"), "quick"),
    ],
)
def test_a_misspelt_name_gets_the_nearest(call, nearest):
    with pytest.raises(tb.InputError, match=f"Did you mean '{nearest}'"):
        call()


@pytest.mark.parametrize("settings", [{"tol": 0}, {"tol": None}, {"max_iter": 2.5}, {"rescale": "no"}])
def test_a_bad_setting_names_its_owner(settings):
    with pytest.raises(tb.InputError, match=f"{next(iter(settings))} of wot"):
        tb.estimator("wot", **settings)


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(tb.InputError, match="built-in"):
        tb.register(type(tb.estimator("wot")))


def test_every_public_name_loads():
    assert all(getattr(tb, name) is not None for name in tb.__all__)
    assert all(issubclass(e, tb.TrajbenchError) for e in (tb.InputError, tb.NotOffered, tb.NotConverged))
