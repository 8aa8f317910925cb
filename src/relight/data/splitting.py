"""Choosing what decides whether a row is held out."""

import numpy as np

from relight.data.base import SplitBy
from relight.data.file_dataset import FileDataset
from relight.data.pieces import Findings
from relight.data.understanding import Understanding

SAMPLE_ROWS = 4000
SAMPLE_BYTES = 8 * 2**20
MOSTLY = 0.75


def steadiest_split(findings: Findings, understood: Understanding) -> SplitBy:
    """Equal rows hash alike, so content serves only where the rows are mostly distinct."""
    if understood.schema.id:
        return "id"
    if findings.pieces[0].slow_to_start():
        return "content"
    trial = FileDataset(findings, understood)
    trial.encoder.missing, trial.encoder.split_by = "keep", "content"
    rows = min(SAMPLE_ROWS, int(SAMPLE_BYTES / trial.row_bytes) + 1)
    hashes = np.asarray(trial.block(0, rows).read(split=True).split)
    return "content" if len(np.unique(hashes)) >= MOSTLY * len(hashes) else "position"
