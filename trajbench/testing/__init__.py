"""The contract that every estimator must keep and the accuracy gate, for use in your own tests."""

from trajbench.testing.accuracy import check_accuracy
from trajbench.testing.contract import CHECKS, check_estimator

__all__ = ["CHECKS", "check_accuracy", "check_estimator"]
