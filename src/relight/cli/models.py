"""`relight models`."""

from argparse import Namespace
from datetime import datetime
from itertools import chain

from rich.table import Table

from relight.cli.terminal import Terminal, say, say_json
from relight.core.errors import InputError
from relight.job.file import absolute
from relight.nightly.pruning import old_runs, old_versions
from relight.nightly.registry import CHAMPION, Registry, open_registry
from relight.nightly.versions import Version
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
        table = Table("Version", "Created", "Scores", "The gate said", box=None, pad_edge=False)
        for each in listed:
            table.add_row(
                f"{each['name']}@{each['version']}" + "\nchampion" * each["champion"],
                each["created"][:16].replace("T", " "),
                "\n".join(f"{name} {figure(value)}" for name, value in each["metrics"].items()),
                each["decision"] or "Nothing: its run did not finish.",
                style="bold" if each["champion"] else None,
            )
        _print(table)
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
    table = Table("", str(first), str(second), box=None, pad_edge=False)
    for (ours, theirs), always in ((scores, True), (facts, False)):
        for key in ours | theirs:
            if always or ours.get(key) != theirs.get(key):
                table.add_row(key, ours.get(key, ""), theirs.get(key, ""))
    _print(table)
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


def prune(arguments: Namespace) -> int:
    if not arguments.days >= 0 or (arguments.versions is not None and arguments.versions < 1):
        raise InputError("--days must be at least 0, and --versions at least 1.")
    root = open_folder(absolute(arguments.runs or str(relight_home() / "runs")), "--runs")
    if arguments.runs and not root.exists():
        raise InputError(f"--runs: there is no folder {root}.")
    found = False
    with open_registry() as registry:
        versions = old_versions(registry, arguments.versions) if arguments.versions else ()
        for what, remove in chain(old_runs(root, registry, arguments.days), versions):
            found = True
            if not arguments.dry_run:
                remove()
            say(f"{'Would remove' if arguments.dry_run else 'Removed'} {what}")
    if not found:
        say("Nothing to remove.")
    return 0


def _versions(registry: Registry, name: str) -> list[Version]:
    """Raises InputError for a model that is not there."""
    return registry.versions(name) or [registry.find(name, CHAMPION)]


def _print(table: Table) -> None:
    for column in table.columns:
        column.overflow = "fold"
    Terminal().print(table)
