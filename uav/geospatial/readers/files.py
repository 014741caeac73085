"""The files that make up a site: a file with its sidecar files, or the members of an archive."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

MAX_BYTES = 32 * 2**20  # of a file, and of what is unpacked from it
# A GeoPackage that is open in a GIS program keeps its latest edits in SQLite's write-ahead log.
SIDECAR_SUFFIXES = {".shp": (".shx", ".dbf", ".prj", ".cpg"), ".gpkg": (".gpkg-wal",)}


def find_sidecar_files(path: Path) -> dict[str, Path]:
    """Return the non-empty sidecar files of `path` by their lower-case suffix."""
    sidecars = {}
    for suffix in SIDECAR_SUFFIXES.get(path.suffix.lower(), ()):
        for candidate in (path.with_suffix(suffix.upper()), path.with_suffix(suffix)):
            if candidate.is_file() and candidate.stat().st_size:
                sidecars[suffix] = candidate
    return sidecars


def read_limited_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"{path.name} is larger than {MAX_BYTES >> 20} MiB; save only the fields to fly")
    return content


def unpack_archive(content: bytes, suffixes: Collection[str], format_name: str) -> dict[str, bytes]:
    """Return the content of a ZIP archive's members that end in one of `suffixes`, by name."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = [member for member in archive.infolist() if member.filename.lower().endswith(tuple(suffixes))]
            members = [member for member in members if not member.filename.startswith("__MACOSX/")]
            if sum(member.file_size for member in members) > MAX_BYTES:
                raise ValueError(f"the archive unpacks to more than {MAX_BYTES >> 20} MiB; save only the fields to fly")
            return {member.filename: archive.open(member).read(member.file_size) for member in members}
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError) as error:
        raise ValueError(f"not a readable {format_name} archive: {error!s:.100}") from error
