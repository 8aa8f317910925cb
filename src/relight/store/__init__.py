"""Keep runs, checkpoints, models and predictions."""
