"""Goodness of fit and local lack of fit."""
