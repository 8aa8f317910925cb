# Relight's deployments, for a work pool whose workers have the package installed.
# docs/operations.md has the commands.
name: relight
pull: []

definitions:
  common: &common
    tags: [relight]
    # Relight's own parser accepts more than the JSON Schema, and explains what it refuses.
    enforce_parameter_schema: false
    work_pool:
      name: relight
      job_variables:
        env:
          PREFECT_CLIENT_MAX_RETRIES: "7"
          PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"

deployments:
  - <<: *common
    name: on-demand
    entrypoint: relight.flows.train.train
  - <<: *common
    name: on-demand
    entrypoint: relight.flows.predict.predict
  - <<: *common
    name: on-demand
    entrypoint: relight.flows.doctor.doctor
  - <<: *common
    name: nightly
    entrypoint: relight.flows.retrain.retrain
    # Add your job's tables as parameters, with absolute paths, then switch the schedule on.
    parameters: {}
    schedules:
      - {slug: nightly, cron: "0 2 * * *", timezone: UTC, active: false}
