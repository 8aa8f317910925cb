"""The faults that an operator can rehearse."""

from dataclasses import dataclass

from relight.core.errors import InputError

FAULTS = (
    "kill-worker",
    "preempt-worker",
    "freeze-worker",
    "segfault-worker",
    "exit-worker",
    "block-worker",
    "exhaust-memory",
    "exhaust-gpu-memory",
    "kill-scheduler",
    "freeze-scheduler",
)
MOMENTS = ("fit", "predict")


@dataclass(frozen=True)
class Drill:
    fault: str
    moment: str
    """In `fit` it fires after a checkpoint; in `predict`, after a chunk."""

    @classmethod
    def parse(cls, text: str) -> "Drill":
        fault, _, moment = text.strip().lower().partition("@")
        if fault not in FAULTS or (moment and moment not in MOMENTS):
            raise InputError(
                f"drill: {text!r} is not one of {', '.join(FAULTS)}. "
                "Add @predict to fire it during inference."
            )
        return cls(fault, moment or "fit")
