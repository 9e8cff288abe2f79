"""A metric that a suite names as spread:spread_error."""

import numpy as np

import trajbench as tb


def _log_ratio(answer, reference, rng):
    if not reference.laws:
        return None
    pairs = [(answer.marginal(t, 2000, rng=rng), true) for t, true in reference.laws["heldout"].items()]
    return np.mean([abs(np.log(x.var(axis=0).sum() / true.var(axis=0).sum())) for x, true in pairs])


spread_error = tb.Metric("Variance at held-out times: log ratio", output="marginal", function=_log_ratio)
