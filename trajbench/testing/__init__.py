"""The contract that every estimator must keep, for use in your own tests."""

from trajbench.testing.contract import CHECKS, check_estimator

__all__ = ["CHECKS", "check_estimator"]
