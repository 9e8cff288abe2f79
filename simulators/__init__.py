"""Processes with known dynamics, and the named scenarios made from them."""
