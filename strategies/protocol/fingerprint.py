"""A hash that identifies the client code that this process would run.

Ray's workers import from the SuperLink's working directory before the app bundle, so without this check a run could
silently use the client code of another checkout.
"""

import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

CLIENT_PACKAGES = ("client_app", "learning", "sensing", "strategies", "uav")


def find_package_directory(package: str) -> Path:
    """Return the directory from which `package` would be imported, without importing it."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(package)
    return Path(spec.origin).parent


def compute_fingerprint(package_directories: list[Path]) -> str:
    """Hash the paths and contents of the packages' modules, independently of their line endings."""
    digest = hashlib.sha256()
    for directory in package_directories:
        for file in sorted(directory.rglob("*.py")):
            # Flower omits tests from the bundle, and editors keep hidden copies; neither is ever imported.
            path_segments = file.relative_to(directory.parent).parts
            is_importable = all(segment.removesuffix(".py").isidentifier() for segment in path_segments)
            is_test = file.match("test_*.py") or file.match("*_test.py")
            if is_importable and not is_test:
                digest.update(repr((path_segments, file.read_bytes().splitlines())).encode())
    return digest.hexdigest()[:16]


@cache
def get_code_fingerprint() -> str:
    """Return the fingerprint of the client packages that this process imports."""
    return compute_fingerprint([find_package_directory(package) for package in CLIENT_PACKAGES])
