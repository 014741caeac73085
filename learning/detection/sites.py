"""A partition of a detection dataset that assigns all images of a site or recording to the same UAV."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path, PurePath
from typing import Self

import numpy as np
from pydantic import BaseModel, model_validator

from learning.data.dataset import Indices
from learning.data.text_files import read_columns


class BySite(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """Partitions images by site. Without `table` or `pattern`, an image's site is its directory.

    Attributes:
        table: A CSV file with a column "image", which holds any trailing part of an image's path.
        column: The column of `table` that holds the site.
        pattern: A regular expression for the file name. Its groups, or else the whole match, identify the site.
    """

    table: Path | None = None
    column: str = "site"
    pattern: re.Pattern[str] | None = None

    @model_validator(mode="after")
    def _reject_table_with_pattern(self) -> Self:
        if self.table and self.pattern:
            raise ValueError("give a table or a pattern, not both")
        return self

    def assign_samples(self, image_names: Sequence[str], device_count: int, rng: np.random.Generator) -> list[Indices]:
        """Return each UAV's image indices.

        Sites are assigned from largest to smallest, each to the UAV that has the fewest images. `rng` orders sites of
        equal size.
        """
        indices_by_site = defaultdict(list)
        for index, site in enumerate(self._find_sites(list(map(PurePath, image_names)))):
            indices_by_site[site].append(index)
        if len(indices_by_site) < device_count:
            raise ValueError(
                f"{device_count} UAVs need as many sites, but the training images have {len(indices_by_site)}. "
                "Define the sites with partition.pattern, or with partition.table and partition.column"
            )
        sites = list(indices_by_site.values())
        shuffled_sites = [sites[index] for index in rng.permutation(len(sites))]
        indices_by_device: list[list[int]] = [[] for _ in range(device_count)]
        for site_indices in sorted(shuffled_sites, key=len, reverse=True):
            min(indices_by_device, key=len).extend(site_indices)
        return [np.array(indices) for indices in indices_by_device]

    def _find_sites(self, image_paths: Sequence[PurePath]) -> Sequence[Hashable]:
        if self.table:
            return _look_up_sites(self.table, self.column, image_paths)
        if self.pattern:
            return [_match_site(self.pattern, path) for path in image_paths]
        return [path.parent for path in image_paths]


def _match_site(pattern: re.Pattern[str], image_path: PurePath) -> Hashable:
    match = pattern.search(image_path.name)
    if match is None:
        raise ValueError(f"the pattern {pattern.pattern} is not in the name of {image_path}")
    return match.groups() or match[0]


def _look_up_sites(table: Path, column: str, image_paths: Sequence[PurePath]) -> list[str]:
    """Return each image's site, from the row with the longest trailing part of its path."""
    sites_by_suffix: dict[tuple[str, ...], str] = {}
    for line_number, (name, site) in read_columns(table, ("image", column)):
        suffix = PurePath(name.replace("\\", "/")).parts
        if sites_by_suffix.setdefault(suffix, site) != site:
            raise ValueError(f"{table}, line {line_number}: {name} is listed before with another {column}")

    sites = []
    for path in image_paths:
        suffixes = (path.parts[start:] for start in range(len(path.parts)))
        site = next((sites_by_suffix[suffix] for suffix in suffixes if suffix in sites_by_suffix), "")
        if not site:
            raise ValueError(f"{table} gives no {column} for {path}")
        sites.append(site)
    return sites
