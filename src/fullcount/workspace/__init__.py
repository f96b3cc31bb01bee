"""Stored stage results, branches and the revision pool."""
