"""Bias and variance of figures counted from a classifier."""
