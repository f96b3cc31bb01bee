"""Typed parameters with defaults and help, and example files."""
