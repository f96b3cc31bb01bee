"""Prefect flows: the order of the stages, and the fan-out over folds and replicates."""

import fullcount.tasks  # noqa: F401  (switches telemetry off before Prefect is imported)
