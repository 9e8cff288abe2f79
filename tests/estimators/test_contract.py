import pytest

import trajbench as tb


@pytest.mark.parametrize("name", tb.estimator_names())
def test_every_estimator_keeps_the_contract(name):
    tb.testing.check_estimator(name)


def test_settings_with_units_keep_it_too():
    tb.testing.check_estimator(tb.estimator("gwot", regularisation=0.05, bandwidth=0.1, fit_weight=2.0))
    tb.testing.check_estimator(tb.estimator("gwot", growth_penalty=3.0))
    tb.testing.check_estimator(tb.estimator("unbalanced-ot", source_penalty=2.0, target_penalty=9.0))
    tb.testing.check_estimator(tb.estimator("graphfp", beta=0.1, fit_weight=50.0))
    tb.testing.check_estimator(
        tb.estimator("mfl", regularisation=0.1, bandwidth=0.4, step=0.1, growth_penalty=2.0)
    )
