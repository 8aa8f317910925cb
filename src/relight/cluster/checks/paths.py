"""Checks that every worker sees the same input files and output folder as the client."""

import hashlib
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from relight.cluster.checks.context import Survey, failed, passed, skipped
from relight.cluster.checks.remote import describe
from relight.core.credentials import without_credentials
from relight.core.errors import StorageError
from relight.core.filesystems import locate
from relight.core.outages import wait_out
from relight.core.result import CheckResult
from relight.store.folder import PARTIAL_PREFIX, Folder

MOST_FILES = 8
APPEAR_SECONDS = 5.0
"""How long a new file may take to show on another host of a network file system."""
_HEAD_BYTES = 4096
_FIX = (
    "Use a file system that every host mounts at the same path, or an object store URL with "
    "credentials on every worker."
)


def check_input_paths(survey: Survey) -> CheckResult:
    paths, options = survey.context.input_paths, survey.context.input_options or {}
    if not paths:
        return skipped("there are no input files")
    last = len(paths) - 1
    sample = list(dict.fromkeys(paths[at * last // (MOST_FILES - 1)] for at in range(MOST_FILES)))
    try:
        expected = {path: _identity(path, options) for path in sample}
    except (FileNotFoundError, PermissionError) as error:
        return failed("input", f"client: {describe(error)}", "Check data.path.", lasting=True)
    errors = survey.ask_all(_compare, expected, options).errors
    if errors:
        return _not_shared(survey, errors)
    return passed(f"every worker sees the same files ({len(sample)} of {len(paths)} compared)")


def _identity(url: str, options: Mapping[str, Any], *, first_contact: bool = False) -> str:
    def look() -> str:
        fs, path = locate(url, options)
        fs.invalidate_cache()
        info = fs.info(path)
        if info["type"] == "directory":
            return "a folder"
        with fs.open(path, "rb", block_size=_HEAD_BYTES) as file:
            digest = hashlib.sha256(file.read(_HEAD_BYTES)).hexdigest()[:8]
        return f"{info['size']} bytes starting with hash {digest}"

    return wait_out(look, url, first_contact=first_contact)


def _compare(expected: dict[str, str], options: Mapping[str, Any]) -> None:
    for url, identity in expected.items():
        if (found := _identity(url, options, first_contact=True)) != identity:
            shown = without_credentials(url)
            raise OSError(f"{shown} is {found} here, but {identity} on the client")


def check_output_path(survey: Survey) -> CheckResult:
    if survey.context.output is None:
        return skipped("there is no output folder")
    folder = Folder(survey.context.output)
    if folder.local:
        # Leave no folder behind where a run has not made one yet.
        root = Path(folder.root)
        folder = Folder(next(path for path in (root, *root.parents) if path.exists()))
    marker = f"{PARTIAL_PREFIX}check-{uuid.uuid4().hex}"
    try:
        folder.write(marker, marker)
    except StorageError as error:
        fix = "Choose another output.path, or make room and give permission there."
        return failed("environment", f"client: {error}", fix, lasting=True)
    try:
        errors = survey.ask_all(_use_folder, folder, marker, survey.context.patience).errors
    finally:
        folder.discard(marker)
    if errors:
        return _not_shared(survey, errors)
    return passed(f"every worker reads the client's files in {folder}, and can write there")


def _use_folder(folder: Folder, marker: str, patience: float) -> None:
    deadline = time.monotonic() + APPEAR_SECONDS * patience
    while not folder.exists(marker):
        if time.monotonic() > deadline:
            raise OSError(f"a file that the client wrote in {folder} is not there on this worker")
        time.sleep(0.2)
        with suppress(OSError):
            folder.names()  # Listing makes NFS forget that the name was missing.
    reply = f"{marker}-{uuid.uuid4().hex}"
    folder.write(reply, folder.read(marker))
    folder.discard(reply)


def _not_shared(survey: Survey, errors: dict[str, str]) -> CheckResult:
    return failed(
        "environment",
        survey.grouped(errors),
        _FIX,
        suspects=survey.names(errors),
        lasting=len(errors) == len(survey.workers),
    )
