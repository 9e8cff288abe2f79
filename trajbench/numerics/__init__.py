"""Algorithms on plain arrays, shared by estimators, metrics and simulators."""
