"""Prefect tasks: load stored inputs, call the library, store the result.

Importing this package, as the flows and a Dask worker do, switches telemetry off.
"""

import os

from fullcount import process

NO_TELEMETRY = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}

os.environ.update(NO_TELEMETRY, DO_NOT_TRACK="1", GX_ANALYTICS_ENABLED="false")
if "PREFECT__FLOW_RUN_ID" in os.environ:  # a worker started this process for one run
    process.claim()
