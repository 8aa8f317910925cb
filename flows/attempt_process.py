"""The process of an attempt: `python -m relight.flows.attempt_process SCRATCH PIPE [MODULE...]`.

Workers import this module again, so it imports little until it runs.
"""

import importlib
import multiprocessing.forkserver
import os
import pickle
import sys
from pathlib import Path

ORDER = "order"


def main(scratch: Path, pipe: int, preload: list[str]) -> None:
    os.set_inheritable(pipe, False)
    if preload:
        # CPU workers are forked from one process, which imports for all while this one does too.
        os.environ["DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD"] = "forkserver"
        multiprocessing.set_forkserver_preload(preload)
        multiprocessing.forkserver.ensure_running()

    # Dask sets up its log only if it is imported before Prefect sets up its own.
    importlib.import_module("distributed")
    from relight.cluster.evidence import STACKS, dump_stacks_on_signal
    from relight.cluster.link import Sender

    dump_stacks_on_signal(scratch / STACKS, "attempt")
    link = Sender(pipe)

    from relight.flows.attempt import carry_out

    carry_out(pickle.loads((scratch / ORDER).read_bytes()), scratch, link)
    os._exit(0)  # Threads that a fault left stuck must not keep the process.


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
