"""One worker's part in a fit.

This is the loop of `xgboost.dask.train`, under the same communicator. That function itself
cannot use external memory, takes a lock that outlives a killed driver, and cannot be stopped.
"""

import re
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xgboost
from distributed import Queue, get_client, get_worker
from distributed.comm import get_address_host
from xgboost import collective
from xgboost.tracker import RabitTracker

from relight.core.errors import InputError
from relight.engines.xgboost_history import History
from relight.engines.xgboost_matrix import build_matrix
from relight.engines.xgboost_model import BOOSTER_FILE, move_to_gpu
from relight.engines.xgboost_params import plain_message
from relight.engines.xgboost_rows import Part
from relight.engines.xgboost_training import UNREAD_REPORTS, Training
from relight.store.bundle import Bundle

REPORT_SECONDS = 0.5


def start_tracker(n_workers: int, timeout: int) -> dict[str, Any]:
    """The tracker listens where this worker does, which every other worker must reach anyway."""
    host = get_address_host(get_worker().address).strip("[]")
    tracker = RabitTracker(n_workers, host_ip=host, sortby="task", timeout=timeout)
    tracker.start()
    arguments = {**tracker.worker_args(), "dmlc_timeout": timeout}

    def serve() -> None:
        with suppress(xgboost.core.XGBoostError):  # The workers raise the same failure.
            tracker.wait_for()

    threading.Thread(target=serve, name="xgboost-tracker", daemon=True).start()
    return arguments


def boost_in_group(
    training: Training, parts: list[Part], rank: int, tracker: dict[str, Any] | None, queue: str
) -> Bundle | None:
    """The model's state on rank 0; None on the others, and once the driver has left."""
    use_rmm = training.device == "gpu" and bool(xgboost.build_info().get("USE_RMM"))
    with (
        closing(_DriverLink(training, queue if rank == 0 else None)) as link,
        tempfile.TemporaryDirectory(prefix="xgboost-", dir=get_worker().local_directory) as cache,
        _communicator(tracker, rank),
        xgboost.config_context(nthread=training.threads, use_rmm=use_rmm),
    ):
        try:
            return _boost(training, parts, link, Path(cache))
        except xgboost.core.XGBoostError as error:
            message = plain_message(error)
            if re.search(r"label must be|Label contains|base_score must be", message, re.I):
                objective = training.params["objective"]
                raise InputError(f"The target does not suit {objective}: {message}") from error
            raise


def _communicator(tracker: dict[str, Any] | None, rank: int) -> AbstractContextManager[Any]:
    if tracker is None:
        return nullcontext()  # A lone worker needs neither sockets nor NCCL.
    from xgboost.dask import CommunicatorContext

    context = CommunicatorContext(**tracker)
    # Ranks follow the plan, not the workers' names, so sums are taken in the same order.
    context.args["DMLC_TASK_ID"] = f"{rank:06d}"
    return context


def _boost(
    training: Training, parts: list[Part], link: "_DriverLink", cache: Path
) -> Bundle | None:
    history = History.resumed(training.resume)
    build = partial(build_matrix, training, parts, cache=cache, on_part=lambda: link.tell(history))
    rows = build("train")
    watched = build("validation", reference=rows) if training.patience else rows
    booster = xgboost.Booster(
        training.params | {"nthread": training.threads},
        [rows, watched],
        bytearray(training.resume.files[BOOSTER_FILE]) if training.resume else None,
    )
    if training.device == "gpu":
        move_to_gpu(booster)
    name = "validation" if training.patience else "train"
    while history.rounds < training.rounds and not history.stalled(training.patience):
        if _any_worker(link.abandoned()):
            return None
        booster.update(rows, history.rounds)
        history.record(booster.eval_set([(watched, name)], history.rounds))
        link.tell(history, lambda: _state(booster, history))
    if not link.reports:
        return None
    link.tell(history, last=True)
    if training.patience:
        booster = booster[: history.best_round]
    state = _state(booster, history)
    state.meta["rounds"] = booster.num_boosted_rounds()
    state.meta["importance"] = _importance(booster, training)
    return state


def _any_worker(flag: bool) -> bool:
    return bool(collective.allreduce(np.array([flag], np.int32), collective.Op.MAX)[0])


def _state(booster: xgboost.Booster, history: History) -> Bundle:
    return Bundle(history.as_meta(), files={BOOSTER_FILE: bytes(booster.save_raw("ubj"))})


def _importance(booster: xgboost.Booster, training: Training) -> dict[str, float]:
    """Each used feature's share of the total gain, largest first."""
    one_output = training.params.get("multi_strategy") != "multi_output_tree"
    scores = booster.get_score(importance_type="total_gain" if one_output else "weight")
    gains = {int(key[1:]): float(np.sum(score)) for key, score in scores.items()}
    total = sum(gains.values()) or 1.0
    ranked = sorted(gains, key=lambda position: -gains[position])
    return {training.schema.features[position].name: gains[position] / total for position in ranked}


class _DriverLink:
    """Reports to the driver if given its queue, and notices when it has gone."""

    def __init__(self, training: Training, queue: str | None) -> None:
        worker = get_worker()
        self._task = worker.state.tasks[worker.get_current_task()]
        self._pace = training.pace
        self._queue = Queue(queue, get_client(), UNREAD_REPORTS) if queue else None
        self._told = 0.0
        self._checkpointed = time.monotonic()
        self.reports = queue is not None

    def close(self) -> None:
        if self._queue is not None:
            self._queue.close()

    def abandoned(self) -> bool:
        """Dask cannot interrupt a task that nobody wants any more, but it does mark it."""
        return bool(self._task.state == "cancelled")

    def tell(
        self, history: History, state: Callable[[], Bundle] | None = None, *, last: bool = False
    ) -> None:
        if self._queue is None:
            return
        now = time.monotonic()
        report: dict[str, Any] = {"round": history.rounds, "loss": history.latest}
        if state and self._pace.due(history.rounds, now - self._checkpointed):
            checkpoint = state()
            report |= {"meta": checkpoint.meta, "files": checkpoint.files}
            while self._backed_up() and not self.abandoned():
                time.sleep(0.01)
            self._checkpointed = time.monotonic()
        elif not (last or now - self._told >= REPORT_SECONDS) or self._backed_up():
            return
        if not self.abandoned():
            self._queue.put(report)
        self._told = now

    def _backed_up(self) -> bool:
        return self._queue is not None and self._queue.qsize() >= UNREAD_REPORTS
