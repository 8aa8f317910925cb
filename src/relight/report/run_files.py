"""Read what the report shows from a run's folder. All but the result may be absent or damaged."""

import io
import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import TypeAdapter

from relight.core.errors import InputError
from relight.core.evidence import MemorySample
from relight.core.promotion import Promotion
from relight.core.result import Result
from relight.store.bundle import Bundle, load_bundle
from relight.store.folder import Folder
from relight.store.generations import latest_work
from relight.store.written import EVENTS, PROMOTION, RESULT, SAMPLE

T = TypeVar("T")

SAMPLED_FILES = 4
SAMPLED_ROWS = 2000
SAMPLED_COLUMNS = 8
RUN_ROWS = 5
MOST_BYTES_PER_FILE = 2**25


@dataclass(frozen=True)
class RunFiles:
    result: Result
    events: list[dict[str, Any]]
    memory: list[MemorySample]
    model: Bundle | None
    predictions: dict[str, list[Any]]
    """The first columns of short runs of rows from all over, beginning with the very first."""
    inputs: NDArray[np.floating[Any]] | None
    promotion: Promotion | None


def read_run(folder: Folder) -> RunFiles:
    result = Result.model_validate_json(folder.read(RESULT))

    def parsed(name: str, parse: Callable[[bytes], T]) -> T | None:
        return _if_readable(lambda: parse(folder.read(name)))

    work = latest_work(folder)
    samples = TypeAdapter(list[MemorySample]).validate_json
    return RunFiles(
        result=result,
        events=parsed(EVENTS, _events) or [],
        memory=[
            sample
            for number in range(1, len(result.attempts) + 1)
            for sample in parsed(f"attempts/{number}/memory.json", samples) or []
        ],
        model=_if_readable(lambda: load_bundle(work / "model")),
        predictions=_if_readable(lambda: _sample_predictions(work / "predictions")) or {},
        inputs=_if_readable(lambda: np.load(io.BytesIO(work.read(SAMPLE)), allow_pickle=False)),
        promotion=parsed(PROMOTION, Promotion.model_validate_json),
    )


def _if_readable(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except (OSError, EOFError, ValueError, InputError, pa.ArrowException):
        return None


def _events(content: bytes) -> list[dict[str, Any]]:
    events = []
    for line in content.splitlines():
        with suppress(ValueError):  # A killed run may have cut a line short.
            events.append(json.loads(line))
    return events


def _sample_predictions(folder: Folder) -> dict[str, list[Any]]:
    names = [name for name in folder.names() if name.endswith(".parquet")]
    chosen = names[:: max(1, len(names) // SAMPLED_FILES)][:SAMPLED_FILES]
    columns: dict[str, list[Any]] = {}
    for name in chosen:
        with folder.open(name) as file:
            parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            wanted = parquet.schema_arrow.names[:SAMPLED_COLUMNS]
            runs = SAMPLED_ROWS // RUN_ROWS // len(chosen)
            stride = max(RUN_ROWS, math.ceil(parquet.metadata.num_rows / runs))
            read = 0
            for batch in parquet.iter_batches(stride, columns=wanted, use_threads=False):
                for column, values in batch.slice(0, RUN_ROWS).to_pydict().items():
                    columns.setdefault(column, []).extend(values)
                read += batch.nbytes
                if read > MOST_BYTES_PER_FILE:
                    break
    return columns
