"""A wheel of the Relight that is running, made from its installed files without a network."""

import base64
import hashlib
import io
import zipfile
from functools import cache
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

# An editable install keeps these in four folders of the checkout.
_PACKAGES = ("relight", "relight.deployments", "relight.flows", "relight.tasks")
_SOURCES = {".py", ".typed", ".yaml", ".cu", ".cuh", ".html", ".css"}


@cache
def own_wheel() -> tuple[str, bytes]:
    """Its file name and content. The same code gives the same of both."""
    installed, files = distribution("relight"), _sources()
    info = f"relight-{installed.version}.dist-info"
    for name in ("METADATA", "entry_points.txt"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    # MLflow reuses an environment whose requirements read the same, so the name follows the code.
    build = "0" + hashlib.sha256(_record(files).encode()).hexdigest()[:12]
    files[f"{info}/WHEEL"] = (
        "Wheel-Version: 1.0\nGenerator: relight\nRoot-Is-Purelib: true\n"
        f"Build: {build}\nTag: py3-none-any\n"
    ).encode()
    files[f"{info}/RECORD"] = f"{_record(files)}{info}/RECORD,,\n".encode()
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as wheel:
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return f"relight-{installed.version}-{build}-py3-none-any.whl", content.getvalue()


def _sources() -> dict[str, bytes]:
    paths = {}
    for package in _PACKAGES:
        spec = find_spec(package)
        assert spec and spec.origin
        root = Path(spec.origin).parent
        for path in root.rglob("*"):
            inside = path.relative_to(root)
            if path.suffix in _SOURCES and not any(part[0] == "." for part in inside.parts):
                paths[f"{package.replace('.', '/')}/{inside}"] = path
    return {name: paths[name].read_bytes() for name in sorted(paths)}


def _record(files: dict[str, bytes]) -> str:
    def digest(data: bytes) -> str:
        return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")

    return "".join(f"{name},sha256={digest(data)},{len(data)}\n" for name, data in files.items())
