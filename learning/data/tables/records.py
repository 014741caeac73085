"""Splits a text table into records, which keep their line numbers for error messages."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from learning.data.dataset import Indices
from learning.data.text_files import read_text

_SEPARATORS = ("\t", ";", "|", ",")  # a tie goes to the first, since commas may be decimal marks
_SAMPLE_LINE_COUNT = 40
_MAX_TITLE_LINE_COUNT = 1000
_QUOTED_TEXT = r'"[^"]*"'
_BINARY_SUFFIXES = (".npy", ".xls", ".xlsx", ".ods", ".parquet", ".mat", ".h5", ".gz", ".zip")


@dataclass(frozen=True)
class Records:
    """The non-blank records of a file, with RFC 4180 quoting and without trailing empty fields."""

    file: Path
    separator: str
    texts: pl.Series
    line_numbers: Indices
    field_counts: Indices  # including trailing empty fields
    used_field_counts: Indices  # excluding them

    def __len__(self) -> int:
        return len(self.texts)

    def skip(self, count: int) -> Self:
        """Return the records after the first `count`."""
        return replace(
            self,
            texts=self.texts[count:],
            line_numbers=self.line_numbers[count:],
            field_counts=self.field_counts[count:],
            used_field_counts=self.used_field_counts[count:],
        )

    def get_location(self, index: int) -> str:
        return f"{self.file}, line {self.line_numbers[index]}"

    def get_fields(self, index: int) -> list[str]:
        try:
            return [field.strip() for field in next(csv.reader([self.texts[index]], delimiter=self.separator))]
        except csv.Error as error:
            raise ValueError(f"{self.get_location(index)}: {error}") from error

    def scan(self, dtype: type[pl.DataType]) -> pl.LazyFrame:
        """Return the fields as `dtype`, with null for those that are empty or of another type."""
        schema = dict.fromkeys(map(str, range(self.used_field_counts.max())), dtype)
        return pl.scan_csv(self._content, has_header=False, separator=self.separator, schema=schema, ignore_errors=True)

    @cached_property
    def _content(self) -> bytes:
        # Polars takes the number of fields from the first record.
        padding = self.separator * int(self.used_field_counts.max() - self.used_field_counts[0])
        content = io.BytesIO()
        texts = pl.concat([self.texts[:1] + padding, self.texts[1:]])
        texts.to_frame().write_csv(content, include_header=False, quote_style="never")
        return content.getvalue()


def read_records(file: Path) -> Records:
    """Read `file`, detecting its separator. Title lines above the table are skipped."""
    if file.suffix.lower() in _BINARY_SUFFIXES:
        raise ValueError(f"{file} is not a text table; save it as .csv, or as .npz with x and y")
    lines = pl.DataFrame({"text": read_text(file).split("\n")}).with_row_index("line_number", 1)
    has_quotes = lines["text"].str.contains('"', literal=True).any()
    lines = lines.filter(pl.col("text").str.contains(r"\S"), ~pl.col("text").str.starts_with("```"))
    if _has_semicolon_terminators(_sample_lines(lines["text"])):
        lines = lines.with_columns(pl.col("text").str.split(";")).explode("text")
    separator = _detect_separator(_sample_lines(lines["text"]))
    if separator == " ":
        lines = lines.with_columns(pl.col("text").str.strip_chars().str.replace_all(r"\s+", " "))
    if has_quotes and not _has_standard_quoting(lines["text"], separator):
        lines = _normalise_quoting(file, lines, separator)
    lines = lines.filter(pl.col("text").str.strip_chars_start(f'{separator}" \t') != "")
    if lines.is_empty():
        raise ValueError(f"{file} is empty")
    texts = lines["text"].str.strip_chars_end(f"{separator} \t")
    if has_quotes:
        texts = texts.str.replace(f'(?:[{separator}](?:"")?)+$', "")
    records = Records(
        file,
        separator,
        texts,
        line_numbers=lines["line_number"].to_numpy().astype(np.int64),
        field_counts=_count_fields(lines["text"], separator, has_quotes=has_quotes),
        used_field_counts=_count_fields(texts, separator, has_quotes=has_quotes),
    )
    return records.skip(_count_title_lines(records))


def _sample_lines(lines: pl.Series) -> list[str]:
    """Return the first lines and evenly spaced others, with a placeholder for each quoted field."""
    step = max(1, len(lines) // _SAMPLE_LINE_COUNT)
    sample = pl.concat([lines.head(_SAMPLE_LINE_COUNT), lines[_SAMPLE_LINE_COUNT:].gather_every(step)])
    return sample.str.replace_all(_QUOTED_TEXT, "q").to_list()


def _has_semicolon_terminators(sample: Sequence[str]) -> bool:
    """Return whether comma-separated records end with a semicolon, as in the WISDM datasets."""
    terminated_count = sum("," in line and line.count(";") == 1 and line.rstrip().endswith(";") for line in sample)
    return terminated_count > len(sample) / 2


def _detect_separator(sample: Sequence[str]) -> str:
    """Return the separator that gives the most lines the same number of fields. A space stands for any whitespace."""
    sample = [re.sub(r",\s+", ",", line) for line in sample]
    best_separator = ","
    best_frequency = 0
    best_count = 0
    for separator in _SEPARATORS:
        counts = Counter(line.count(separator) for line in sample if separator in line.strip(f"{separator} "))
        for count, frequency in counts.most_common(1):
            if frequency > best_frequency:
                best_separator = separator
                best_frequency = frequency
                best_count = count
    for count, frequency in Counter(len(line.split()) - 1 for line in sample).most_common(1):
        is_more_regular = frequency == len(sample) > best_frequency and count >= best_count
        if count and (is_more_regular or best_frequency < frequency / 4):
            return " "
    return best_separator


def _has_standard_quoting(lines: pl.Series, separator: str) -> bool:
    field = f'(?:"(?:[^"]|"")*"|[^"{separator}]*)'
    return lines.str.contains(f"^{field}(?:[{separator}]{field})*$").all()


def _normalise_quoting(file: Path, lines: pl.DataFrame, separator: str) -> pl.DataFrame:
    """Rewrite what Polars rejects: spaces around quotes and quotes inside a field. Multi-line records are joined."""
    texts = lines["text"].str.replace_all(f'" +([{separator}]|$)', '"$1') + "\n"
    source_line_numbers = lines["line_number"].to_list()
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True)
    output = io.StringIO()
    writer = csv.writer(output, delimiter=separator, lineterminator="\r\n")
    line_numbers = []
    start_index = 0
    try:
        for fields in reader:
            writer.writerow(fields)
            line_numbers.append(source_line_numbers[start_index])
            start_index = reader.line_num
    except csv.Error as error:
        raise ValueError(f"{file}, line {source_line_numbers[start_index]}: invalid quoting ({error})") from error
    return pl.DataFrame({"line_number": line_numbers, "text": output.getvalue().split("\r\n")[:-1]})


def _count_fields(texts: pl.Series, separator: str, *, has_quotes: bool) -> Indices:
    if has_quotes:
        texts = texts.str.replace_all(_QUOTED_TEXT, "")
    separator_counts = texts.str.count_matches(separator, literal=True)
    return np.asarray(separator_counts + 1, dtype=np.int64)


def _count_title_lines(records: Records) -> int:
    """Count the leading comments and one-field lines of a table that has several columns."""
    typical_count = np.median(records.used_field_counts)
    if typical_count < 2:
        return 0
    texts = records.texts.head(_MAX_TITLE_LINE_COUNT)
    field_counts = records.used_field_counts[: len(texts)]
    is_comment = texts.str.starts_with("#").to_numpy() & (field_counts != typical_count)
    is_title = texts.str.contains(r"\p{L}").to_numpy() & (field_counts == 1)
    return int(np.argmin(is_comment | is_title))
