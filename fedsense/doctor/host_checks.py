"""Checks of the Python version, the Jetson release and the disk."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from fedsense.doctor.check_result import CheckResult

RELEASE_FILE = Path("/etc/nv_tegra_release")
MODEL_FILE = Path("/proc/device-tree/model")
_JETPACK_BY_L4T_VERSION = {32: 4, 34: 5, 35: 5, 36: 6, 38: 7, 39: 7}
_SUPPORTED_JETPACK = 7
_MIN_FREE_GB = 1.0  # a YOLO11x is 0.2 GB, and a round stores a few copies
_RECOMMENDED_FREE_GB = 5.0


@dataclass(frozen=True)
class JetsonInfo:
    """The board's model name, and the content of `RELEASE_FILE`."""

    model: str
    release: str


def check_python(version: tuple[int, int, int]) -> CheckResult:
    """Check that `version` is a supported Python version."""
    detail = f"{'.'.join(map(str, version))} at {sys.executable}"
    if not (3, 12) <= version < (3, 15):
        fix = "fedsense needs Python 3.12 to 3.14. On a Jetson, that means JetPack 7: see docs/jetson.md."
        return CheckResult("Python", "FAILED", detail, fix)
    return CheckResult("Python", "ok", detail)


def detect_jetson() -> JetsonInfo | None:
    """Return the model and release if this host is a Jetson. A container may expose only one of the two."""
    model = _read_optional_file(MODEL_FILE)
    release = _read_optional_file(RELEASE_FILE)
    if not release and "jetson" not in model.lower():
        return None
    return JetsonInfo(model or "Jetson", release)


def check_jetson(jetson: JetsonInfo | None) -> CheckResult:
    """Check the JetPack version. An unsupported one is a warning, since the Python and GPU checks are decisive."""
    if jetson is None:
        return CheckResult("Jetson", "skipped", "this is not a Jetson")
    match = re.match(r"# R(\d+) \(release\), REVISION: ([\d.]+)", jetson.release)
    if not match:
        detail = f"{jetson.model}, but {RELEASE_FILE} names no release"
        return CheckResult("Jetson", "warning", detail, "In a container, mount that file from the host.")
    l4t_version, revision = match.groups()
    jetpack = _JETPACK_BY_L4T_VERSION.get(int(l4t_version))
    detail = f"{jetson.model}, Jetson Linux {l4t_version}.{revision} (JetPack {jetpack or 'unknown'})"
    if jetpack != _SUPPORTED_JETPACK:
        fix = f"Only JetPack {_SUPPORTED_JETPACK} is supported: docs/jetson.md."
        return CheckResult("Jetson", "warning", detail, fix)
    return CheckResult("Jetson", "ok", detail)


def check_disk(directory: Path) -> CheckResult:
    """Check that `directory` has free space and is writable."""
    free_gb = shutil.disk_usage(directory).free / 1e9
    detail = f"{free_gb:.1f} GB free in {directory.resolve()}"
    if free_gb < _RECOMMENDED_FREE_GB:
        fix = f"Free {_RECOMMENDED_FREE_GB:.0f} GB for samples and models, or move the directory to a larger disk."
        return CheckResult("disk", "FAILED" if free_gb < _MIN_FREE_GB else "warning", detail, fix)
    if not os.access(directory, os.W_OK):
        fix = "Run as the directory's owner, and check that the disk is not mounted read-only."
        return CheckResult("disk", "warning", f"{detail}, but this user cannot write there", fix)
    return CheckResult("disk", "ok", detail)


def _read_optional_file(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0\n ")  # device tree strings are NUL-terminated
    except OSError:
        return ""
