"""A fit's checkpoints: numbered bundles, of which the newest good one counts."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from relight.store.bundle import MANIFEST, Bundle, DamagedBundleError, load_bundle, save_bundle
from relight.store.folder import Folder

KEPT = 2


@dataclass(frozen=True)
class Checkpoint:
    step: int
    state: Bundle


class Checkpoints:
    def __init__(self, folder: Folder, fingerprint: str) -> None:
        self._folder = folder
        self._fingerprint = fingerprint

    def save(self, checkpoint: Checkpoint) -> None:
        names = self._names()
        name = f"{int(names[-1]) + 1 if names else 1:08}"
        state = checkpoint.state
        meta = {"fingerprint": self._fingerprint, "step": checkpoint.step, "state": state.meta}
        try:
            save_bundle(self._folder / name, replace(state, meta=meta))
        except Exception:
            self._folder.remove(name)
            raise
        for old in [*names, name][:-KEPT]:
            self._folder.remove(old)

    def latest(self, notify: Callable[[str], None]) -> Checkpoint | None:
        """The newest checkpoint that can be trusted. Newer ones are deleted."""
        for name in reversed(self._names()):
            if checkpoint := self._load(self._folder / name, notify):
                return checkpoint
            self._folder.remove(name)
        return None

    def _load(self, folder: Folder, notify: Callable[[str], None]) -> Checkpoint | None:
        if not folder.exists(MANIFEST):
            return None  # Its writer was killed.
        try:
            bundle = load_bundle(folder)
        except DamagedBundleError as error:
            notify(f"Not resuming from a checkpoint: {error}.")
            return None
        if bundle.meta["fingerprint"] != self._fingerprint:
            notify(f"Not resuming from {folder}: it is for other data or parameters.")
            return None
        return Checkpoint(bundle.meta["step"], replace(bundle, meta=bundle.meta["state"]))

    def _names(self) -> list[str]:
        return [name for name in self._folder.names() if name.isdigit()]
