"""Expectation suites, and the checkpoint that runs them."""
