"""The flows `train`, `predict`, `retrain` and `doctor`.

Each turns its parameters into `Work` (prepare.py, night.py) and hands that to supervisor.py, which
makes attempts (attempt/) and keeps their record (record/). launch.py runs a flow from a command.
"""
