"""Proxy reports: augmenting a survey, and distances between distributions."""
