"""Tell a model that never had a champion from one whose champion the registry has lost."""

import shlex
from pathlib import Path

from relight.nightly.registry import Registry
from relight.nightly.versions import Version
from relight.store.bundle import MANIFEST
from relight.store.own_files import MODEL, RESULT


def loss_of_champion(registry: Registry, name: str) -> str | None:
    """For a model that has no champion: what became of an earlier one, and how to restore it."""
    versions, quoted = registry.versions(name), shlex.quote(name)
    noted, copies = registry.last_crowned(name), registry.stray_champions(name)
    if noted:
        former = [each for each in versions if each.run_id and each.run_id in noted]
    else:
        former = [each for each in versions if (each.decision or "").startswith("Promoted")]
    last = registry.aliased(name) or next(reversed(former), None)
    if last and not registry.files.are_gone(last):
        return (
            f"{last} was the champion, but the alias is gone from the registry. "
            f"`relight models promote {quoted} {last.number}` restores it."
        )
    if last:
        what = f"{last} was the champion, but its files are gone, as after `mlflow gc`."
        copies = _in_its_run(last)
    elif noted or copies:
        what = f"{noted or name} was a champion, but the registry no longer lists it."
    else:
        return None
    advice = "Restore the registry from a backup"
    if copies:
        folder = shlex.quote(str(copies[-1]))
        advice += f", or this copy of the model with `relight models restore {quoted} {folder}`"
    return f"{what} {advice}."


def _in_its_run(version: Version) -> list[Path]:
    """Its model, unless a later run has taken the folder over."""
    run = Path(version.origin.folder)
    try:
        same = version.origin.flow_run_id in (run / RESULT).read_text()
    except OSError:
        return []
    return [run / MODEL] if same and (run / MODEL / MANIFEST).exists() else []
