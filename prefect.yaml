# The deployments. `fullcount serve` registers them on its own server, and
# `prefect deploy --all` on the one that PREFECT_API_URL names. See docs/operations.md.
#
# A relative path in a run's parameters starts from the folder in which that command was given.
# So do not add `pull: []`: a worker would then run in a temporary folder, and delete the workspace.
name: fullcount

definitions:
  work_pool: &work_pool
    name: fullcount
    job_variables:
      env:
        DO_NOT_TRACK: "1"
        PREFECT_SERVER_ANALYTICS_ENABLED: "false"
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
        PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"

deployments:
  - name: production
    entrypoint: fullcount.flows.production.production
    parameters:
      file: production.yaml
    schedules:
      - slug: nightly
        cron: "0 2 * * *"
        timezone: UTC
    work_pool: *work_pool

  - name: select
    entrypoint: fullcount.flows.select.select
    work_pool: *work_pool

  - name: estimate
    entrypoint: fullcount.flows.estimate.estimate
    work_pool: *work_pool

  - name: impute
    entrypoint: fullcount.flows.impute.impute
    work_pool: *work_pool

  - name: accuracy
    entrypoint: fullcount.flows.accuracy.accuracy
    work_pool: *work_pool

  - name: augment
    entrypoint: fullcount.flows.augment.augment
    work_pool: *work_pool

  - name: demo
    entrypoint: fullcount.flows.demo.demo
    work_pool: *work_pool
