"""Logistic and random-intercept logistic regression on coded rows."""
