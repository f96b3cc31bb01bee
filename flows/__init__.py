"""Prefect flows: the order of the stages, and the fan-out over folds and replicates."""
