"""The SQLite file of a device's sample store: its schema, its format version and its error messages."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from strategies.errors import BadInputError, RunError

FORMAT_VERSION = 1
EXCLUDED_TABLE = "temp.excluded"  # samples that every selection omits, until the connection closes
_APPLICATION_ID = int.from_bytes(b"FSNS")
_BUSY_TIMEOUT_S = 10.0  # for another process to commit its batch
_PRIMARY_ERROR_CODE_MASK = 0xFF
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS batches (
        run_id TEXT, round INTEGER, samples INTEGER, energy_j REAL, energy_measured INTEGER, model_labelled INTEGER,
        notices TEXT, PRIMARY KEY (run_id, round));
    CREATE TABLE IF NOT EXISTS samples (
        id INTEGER PRIMARY KEY, run_id TEXT, round INTEGER, kind TEXT, label TEXT, name TEXT, model_labelled INTEGER);
    -- A separate table, so that listing the samples reads none of their data.
    CREATE TABLE IF NOT EXISTS contents (id INTEGER PRIMARY KEY, data BLOB);
    CREATE TABLE IF NOT EXISTS marks (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
_ERROR_DESCRIPTIONS = {
    sqlite3.SQLITE_FULL: "the disk is full. No stored sample is lost; free some space",
    sqlite3.SQLITE_IOERR: "the disk failed, or a quota is exhausted. The round's samples were not stored",
    sqlite3.SQLITE_BUSY: "another process is writing to the database. Each node needs a separate data directory",
    sqlite3.SQLITE_CORRUPT: "the database is corrupt. Restore a backup, or move the file away to start an empty store",
}


def open_database(file: Path) -> sqlite3.Connection:
    """Open `file`, and create it if it is missing. A file of another format is rejected before anything is written."""
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not file.exists():
            file.touch(mode=0o600)  # SQLite gives its journal the same permissions
    except OSError as error:
        raise RunError(f"the store {file} cannot be created: {os.strerror(error.errno or 0)}") from error
    with convert_sqlite_errors(file):
        # Training reads on a worker thread, though never on two at once.
        connection = sqlite3.connect(file, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False)
        try:
            _create_or_check_schema(connection, file)
            connection.execute(f"CREATE TABLE {EXCLUDED_TABLE} (id INTEGER PRIMARY KEY, reason TEXT NOT NULL)")
        except BaseException:
            connection.close()
            raise
    return connection


def _create_or_check_schema(connection: sqlite3.Connection, file: Path) -> None:
    query = "SELECT * FROM pragma_application_id, pragma_user_version, pragma_page_count"
    application_id, version, page_count = connection.execute(query).fetchone()
    connection.execute("PRAGMA synchronous = EXTRA")  # so that a commit survives a power failure
    if not page_count:
        connection.executescript(_SCHEMA)
    elif application_id != _APPLICATION_ID:
        raise _create_foreign_file_error(file)
    elif version != FORMAT_VERSION:
        raise BadInputError(
            f"{file} has format {version}, but this fedsense reads format {FORMAT_VERSION}; upgrade fedsense"
        )


@contextmanager
def convert_sqlite_errors(file: Path) -> Iterator[None]:
    """Convert an SQLite error into a RunError that names `file`, the cause and the fix."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        error_code = getattr(error, "sqlite_errorcode", 0) & _PRIMARY_ERROR_CODE_MASK
        if error_code == sqlite3.SQLITE_NOTADB:
            raise _create_foreign_file_error(file) from error
        description = _ERROR_DESCRIPTIONS.get(error_code, str(error))
        raise RunError(f"the store {file} cannot be used: {description}") from error


def _create_foreign_file_error(file: Path) -> BadInputError:
    return BadInputError(f"{file} is not a fedsense store; move it away, or set data to another directory")
