"""`relight models`."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from relight.cli.terminal import Terminal, plain_table, say, say_json
from relight.core.errors import InputError
from relight.job.file import absolute
from relight.models.stored import load_model
from relight.nightly.gate import Promotion
from relight.nightly.pruning import Removal, killed_registrations, old_runs, old_versions
from relight.nightly.registry import CHAMPION, Registry, open_registry
from relight.nightly.versions import Origin, Version
from relight.report.wording import figure
from relight.store.folder import open_folder
from relight.store.home import relight_home


def show(arguments: Namespace) -> int:
    with open_registry() as registry:
        names = [arguments.name] if arguments.name else registry.names()
        listed = []
        for name in names:
            champion = registry.champion(name)
            listed += [
                {
                    "name": version.name,
                    "version": version.number,
                    "champion": bool(champion and champion.number == version.number),
                    "created": datetime.fromtimestamp(version.created).astimezone().isoformat(),
                    "metrics": registry.metrics(version),
                    "decision": version.decision,
                    **version.origin.model_dump(),
                }
                for version in _versions(registry, name)
            ]
    if arguments.json:
        say_json(listed)
    elif listed:
        table = plain_table("Version", "Created", "Scores", "The gate said")
        for each in listed:
            table.add_row(
                f"{each['name']}@{each['version']}" + "\nchampion" * each["champion"],
                each["created"][:16].replace("T", " "),
                "\n".join(f"{name} {figure(value)}" for name, value in each["metrics"].items()),
                each["decision"] or "Nothing: its run did not finish.",
                style="bold" if each["champion"] else None,
            )
        Terminal().print(table)
    else:
        say("No models yet. `relight retrain JOB` or a nightly run registers one.")
    return 0


def compare(arguments: Namespace) -> int:
    name = arguments.name
    with open_registry() as registry:
        first = registry.find(name, arguments.first or CHAMPION)
        second = registry.find(name, arguments.second or _versions(registry, name)[-1].number)
        scores = [
            {key: figure(value) for key, value in registry.metrics(each).items()}
            for each in (first, second)
        ]
        facts = [
            {"data": each.origin.data_fingerprint[:12], **registry.settings(each)}
            for each in (first, second)
        ]
    table = plain_table("", str(first), str(second))
    for (ours, theirs), always in ((scores, True), (facts, False)):
        for key in ours | theirs:
            if always or ours.get(key) != theirs.get(key):
                table.add_row(key, ours.get(key, ""), theirs.get(key, ""))
    Terminal().print(table)
    say("Each was scored on its own night's rows. The gate scores two models on the same ones:")
    for each in (first, second):
        say(f"  {each}: {each.decision or 'its run did not finish.'}")
    return 0


def promote(arguments: Namespace) -> int:
    with open_registry() as registry:
        registry.promote(version := registry.find(arguments.name, arguments.number))
    say(f"{version} is the champion.")
    return 0


def roll_back(arguments: Namespace) -> int:
    with open_registry() as registry:
        say(f"{registry.roll_back(arguments.name)} is the champion again.")
    return 0


def restore(arguments: Namespace) -> int:
    model = load_model(folder := open_folder(absolute(arguments.folder), "FOLDER"))
    if "test_fraction" not in model.extra:
        raise InputError(f"Retraining did not make {folder}, so the gate could not judge by it.")
    gate = Promotion(challenger={}, promoted=True, reason=f"It was restored from {folder}.")
    job = {"name": arguments.name, "model": model.spec.model_dump(mode="json")}
    with open_registry() as registry:
        version = registry.register(arguments.name, folder, Origin(kind=model.kind), job, gate)
        registry.promote(version)
        registry.settle(version, gate.summary)
    say(f"{version} is the champion.")
    return 0


def prune(arguments: Namespace) -> int:
    if not arguments.days >= 0 or (arguments.versions is not None and arguments.versions < 1):
        raise InputError("--days must be at least 0, and --versions at least 1.")
    root = open_folder(absolute(arguments.runs or str(relight_home() / "runs")), "--runs")
    if arguments.runs and not root.exists():
        raise InputError(f"--runs: there is no folder {root}.")
    with open_registry() as registry:

        def removals() -> Iterator[Removal]:
            with registry.champions_fixed():
                yield from old_runs(root, registry, arguments.days)
                yield from killed_registrations(registry)
                yield from old_versions(registry, arguments.versions) if arguments.versions else ()

        if not (shown := [what for what, _ in removals()]):
            say("Nothing to remove.")
            return 0
        if arguments.dry_run or not arguments.yes:
            say("\n".join(f"Would remove {what}" for what in shown))
            if arguments.dry_run or not _agreed():
                return 0
        for what, remove in removals():  # Afresh, since a run may have begun meanwhile.
            if what in shown:
                remove()
                say(f"Removed {what}")
    return 0


def _agreed() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("Nothing was removed, since there is no terminal to ask on. Add --yes.")
    with suppress(EOFError):
        answer = input("A run may hold the only copy of its model. Remove all this? [y/N] ")
        if answer.strip().lower() in ("y", "yes"):
            return True
    say("Nothing was removed.")
    return False


def _versions(registry: Registry, name: str) -> list[Version]:
    """Raises InputError for a model that is not there."""
    return registry.versions(name) or [registry.find(name, CHAMPION)]
