"""The process in which a probe runs, so that a hang or a crash costs the worker nothing.

It speaks JSON lines. It reads its request, answers with the probe's offer (an address, NCCL's
id), reads everyone's offers, and answers with the outcome.
"""

import ctypes
import json
import math
import os
import pkgutil
import signal
import sys
import traceback

from relight.cluster.checks.probes import Seat

_PR_SET_PDEATHSIG = 1


def main() -> None:
    request = json.loads(sys.stdin.readline())
    # The kernel enforces both, even when native code holds the GIL.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(math.ceil(request["lifetime"]))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != request["parent"]:
        return
    # Libraries print to standard output, so the answers take a copy of it.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        probe = pkgutil.resolve_name(request["probe"])(Seat(*request["seat"]))
        print(json.dumps(next(probe)), file=answers, flush=True)
        print(json.dumps(probe.send(json.loads(sys.stdin.readline()))), file=answers, flush=True)
        # Its peers may still need this end of their connections.
        sys.stdin.read()
    except Exception:
        traceback.print_exc()
    sys.stderr.flush()
    os._exit(1)  # A library's clean-up could wait for peers that are gone.


if __name__ == "__main__":
    main()
