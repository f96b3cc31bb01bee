"""Prefect tasks: load stored inputs, call the library, store the result."""
