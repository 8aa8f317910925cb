from pathlib import Path

from relight.cluster.gpus import visible_gpus

ROOT = Path(__file__).parents[2]


def has_gpu():
    return bool(visible_gpus())
