"""SHA-256 digests of files, cached for the lifetime of the process."""

import gzip
import hashlib
import json
import time
from pathlib import Path

_FINGERPRINT_LENGTH = 32
_CHUNK_BYTES = 2**16
# A file that is written twice within its file system's timestamp resolution keeps its timestamps.
_TIMESTAMP_RESOLUTION_NS = 2 * 10**9

_cache: dict[tuple[int, ...], str] = {}


def hash_file(file: Path, *, decompress: bool = False) -> str:
    """Return the digest of the content of `file`, or of its gzip payload if `decompress` is set.

    A file is read again only if its inode, size, modification time or status change time differs. The last one also
    changes when a copy preserves the modification time.
    """
    status = file.stat()
    key = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, decompress)
    if key in _cache:
        return _cache[key]
    is_cacheable = time.time_ns() - status.st_ctime_ns > _TIMESTAMP_RESOLUTION_NS
    digest = hashlib.sha256()
    with gzip.open(file) if decompress else file.open("rb", buffering=0) as stream:
        # hashlib.file_digest allocates 256 KiB for each call, which is slow for many small files.
        while chunk := stream.read(_CHUNK_BYTES):
            digest.update(chunk)
    if is_cacheable:
        _cache[key] = digest.hexdigest()
    return digest.hexdigest()


def hash_json(value: object) -> str:
    """Return the fingerprint of a JSON-serialisable value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:_FINGERPRINT_LENGTH]
