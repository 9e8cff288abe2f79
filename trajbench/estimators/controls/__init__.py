"""Answers that take no inference. A method has skill only where it beats them."""
