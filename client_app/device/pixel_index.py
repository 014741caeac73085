"""The store's table of pixel summaries, by which a run on images excludes the samples that it cannot scale.

The table is derived from the samples, and is extended when it is next used. A store without it is complete.
"""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache

from client_app.device.database import EXCLUDED_TABLE, convert_sqlite_errors
from client_app.device.sample_store import IMAGE_KIND, UAV_IMAGE_KIND, DeviceStore
from client_app.device.samples import summarise_sample
from learning.images.pixel_checks import PixelSummary

MismatchFinder = Callable[[str, PixelSummary], str | None]  # takes a sample's kind and summary

_SCHEMA = """CREATE TABLE pixel_summaries (
    id INTEGER PRIMARY KEY, dtype TEXT, low REAL, high REAL, max_magnitude REAL, predates_table INTEGER)"""


class PixelIndex:
    def __init__(self, store: DeviceStore) -> None:
        self._connection = store.connection
        self._file = store.file

    def add_new_samples(self) -> None:
        """Summarise the samples that were added since the last call."""
        with convert_sqlite_errors(self._file), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            is_new = not self._connection.execute("PRAGMA table_info(pixel_summaries)").fetchall()
            if is_new:
                self._connection.execute(_SCHEMA)
            (last_id,) = self._connection.execute("SELECT coalesce(max(id), 0) FROM pixel_summaries").fetchone()
            query = "SELECT id, kind, data, name FROM samples JOIN contents USING (id) WHERE id > ? AND kind != ?"
            for sample_id, kind, data, name in self._connection.execute(query, (last_id, UAV_IMAGE_KIND)):
                row = (sample_id, *summarise_sample(kind, data, name), is_new)
                self._connection.execute("INSERT INTO pixel_summaries VALUES (?, ?, ?, ?, ?, ?)", row)

    def count_truncated_images(self, run_id: str) -> int:
        """Count the run's 16-bit images that predate the table, and were therefore trained on by their upper 8 bits."""
        query = """SELECT count(*) FROM pixel_summaries JOIN samples USING (id)
            WHERE predates_table AND dtype != 'uint8' AND kind = ? AND run_id = ?"""
        with convert_sqlite_errors(self._file):
            return int(self._connection.execute(query, (IMAGE_KIND, run_id)).fetchone()[0])

    def exclude_mismatches(self, find_mismatch: MismatchFinder, skip_8_bit: bool) -> None:
        """Exclude from the store's selections each sample for which `find_mismatch` gives a reason.

        Args:
            skip_8_bit: Whether uint8 samples are known to match, which saves a call for each.
        """

        @lru_cache(maxsize=1024)
        def find_reason(kind: str, dtype: str, *values: float | None) -> str | None:
            return find_mismatch(kind, PixelSummary(dtype, *values))

        query = f"""INSERT OR IGNORE INTO {EXCLUDED_TABLE}
            SELECT id, find_reason(kind, dtype, low, high, max_magnitude)
            FROM pixel_summaries CROSS JOIN samples USING (id) WHERE NOT (? AND dtype = 'uint8')"""
        with convert_sqlite_errors(self._file):
            self._connection.create_function("find_reason", 5, find_reason)
            self._connection.execute(query, (skip_8_bit,))  # NOT NULL makes it ignore the samples without a reason

    def count_exclusions(self, run_id: str, rounds: range, include_other_runs: bool) -> Counter[tuple[str, str, str]]:
        """Count the excluded samples of these rounds by kind, label and reason."""
        query = f"""SELECT kind, label, reason, count(*) FROM {EXCLUDED_TABLE} CROSS JOIN samples USING (id)
            WHERE iif(run_id = ?, round >= ? AND round < ?, ?) GROUP BY kind, label, reason"""
        with convert_sqlite_errors(self._file):
            rows = self._connection.execute(query, (run_id, rounds.start, rounds.stop, include_other_runs))
            return Counter({(kind, label, reason): count for kind, label, reason, count in rows})
