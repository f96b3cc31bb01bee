"""From a coverage model to weights, totals and their errors."""
