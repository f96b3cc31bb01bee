"""Simulated countries, with their truth."""
