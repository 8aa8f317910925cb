"""The errors that Relight raises on purpose."""


class RelightError(Exception):
    """A failure whose message is written for the person who started the run."""


class InputError(RelightError):
    """A mistake in a job, its data or a model folder. No retry or fallback can mend it."""


class StorageError(RelightError):
    """The output cannot be written: a full disk, no permission, or another run holds it."""
