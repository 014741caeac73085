"""The `data` keys that apply to tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from learning.data.dataset_builder import MissingPolicy
from learning.data.tables.cells import DecimalMark
from learning.data.tables.columns import ColumnKey, Table
from learning.data.tables.reader import read_table


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """None selects the default of each key; conf/data/arrays.yaml describes them."""

    label: ColumnKey | None = None
    header: bool | None = None
    drop: Sequence[ColumnKey] | None = None
    keep: Sequence[ColumnKey] | None = None
    missing: MissingPolicy | None = None
    missing_markers: Sequence[float | str] | None = None
    decimal: DecimalMark | None = None
    max_classes: int | None = None

    def read_table(self, file: Path) -> Table:
        return read_table(file, self.header, self.decimal, self.missing_markers or ())
