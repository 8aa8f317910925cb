"""Failures that were seen from outside, with no message from any library."""

from relight.core.evidence import Cause, Diagnosis
from relight.diagnosis.signatures_comms import NETWORK_ADVICE
from relight.diagnosis.signatures_process import STALL_ADVICE, WORKER_LOST_ADVICE

_ADVICE: dict[Cause, str] = {
    "network": NETWORK_ADVICE,
    "worker-lost": WORKER_LOST_ADVICE,
    "stall": STALL_ADVICE,
}


def observation(cause: Cause, seen: str, suspects: list[str] | None = None) -> Diagnosis:
    return Diagnosis(cause=cause, evidence=[seen], advice=_ADVICE[cause], suspects=suspects or [])
