"""Reads shapefiles and GeoPackages with pyogrio.

GDAL selects a driver by a file's content, and some drivers open URLs and other files. So it sees only copies in a
temporary directory, under fixed names, and only after their signatures have been checked.
"""

import json
import math
import re
import sqlite3
import warnings
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import shapely

from uav.geospatial.projection import create_transformer
from uav.geospatial.readers.features import MAX_RINGS, ParsedFeatures, normalise_name, prefix_errors
from uav.geospatial.readers.files import SIDECAR_SUFFIXES, unpack_archive
from uav.geospatial.readers.geojson import read_feature

MAX_LAYERS = 100
# Each contains a NUL byte, at which the drivers of text formats such as VRT stop searching for their own signatures.
_SIGNATURES = {".shp": b"\x00\x00\x27\x0a", ".gpkg": b"SQLite format 3\x00"}
_FORMAT_NAMES = {".shp": "shapefile", ".gpkg": "GeoPackage"}
_SPATIAL_INDEX_SQL = re.compile(r'CREATE VIRTUAL TABLE ("[^"]+"|\w+) USING rtree ?\([\w, ]+\)', re.IGNORECASE)


def read_zip(content: bytes) -> ParsedFeatures:
    """Read every shapefile and GeoPackage in a ZIP archive, in the order of their names."""
    suffixes = [suffix for main_suffix, sidecars in SIDECAR_SUFFIXES.items() for suffix in (main_suffix, *sidecars)]
    return read_datasets(unpack_archive(content, suffixes, "ZIP"))


def read_datasets(contents: Mapping[str, bytes]) -> ParsedFeatures:
    """Read the shapefiles and GeoPackages among `contents`, which also includes their sidecar files, by file name."""
    contents_by_name = {name.lower(): content for name, content in contents.items()}
    paths = sorted(path for path in map(PurePosixPath, contents) if path.suffix.lower() in _SIGNATURES)
    if not paths:
        raise ValueError("the archive contains no .shp or .gpkg file")
    _check_layer_count(len(paths))
    parsed = ParsedFeatures()
    for path in paths:
        with TemporaryDirectory() as directory:
            copy = _copy_dataset(path, contents_by_name, Path(directory))
            if copy.suffix == ".shp":
                _check_shapefile(copy, path)
            else:
                parsed.unused += [f"{name!r:.60} is an SQL view" for name in _drop_sql_views(copy)]
            _read_layers(copy, path, parsed)
    return parsed


def _copy_dataset(source: PurePosixPath, contents_by_name: Mapping[str, bytes], directory: Path) -> Path:
    """Write `source` and its sidecar files to `directory`, and return its copy. The keys are in lower case."""
    main_suffix = source.suffix.lower()
    stem = str(source).lower().removesuffix(main_suffix)
    copy = directory / f"dataset{main_suffix}"
    for suffix in (main_suffix, *SIDECAR_SUFFIXES[main_suffix]):
        content = contents_by_name.get(stem + suffix, b"")
        if suffix == main_suffix and not content.startswith(_SIGNATURES[suffix]):
            raise ValueError(f"{source.name} is not a {_FORMAT_NAMES[suffix]}")
        if suffix == ".prj":  # pyogrio fails on a CRS name that is not UTF-8
            content = content.decode("utf-8-sig", errors="replace").encode()
        if content:
            copy.with_suffix(suffix).write_bytes(content)
    return copy


def _check_layer_count(layer_count: int) -> None:
    if layer_count > MAX_LAYERS:
        raise ValueError(f"the file has more than {MAX_LAYERS} layers; save only the fields to fly")


def _check_shapefile(copy: Path, source: PurePosixPath) -> None:
    for suffix, purpose in ((".shx", "its index"), (".prj", "its CRS")):
        if not copy.with_suffix(suffix).exists():
            raise ValueError(f"{source.name} needs {source.stem}{suffix}, {purpose}, which is missing or empty")
    content = copy.read_bytes()
    declared_size = 2 * int.from_bytes(content[24:28])
    if len(content) < max(declared_size, 100):
        raise ValueError(f"{source.name} is truncated after {len(content):,} bytes")


def _drop_sql_views(copy: Path) -> list[str]:
    """Drop a GeoPackage's views and return their names, since a view can call any function and need not terminate.

    Raise ValueError for a virtual table other than a spatial index, since it can read another file.
    """
    try:
        with closing(sqlite3.connect(copy, autocommit=True)) as database:
            query = "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND rootpage = 0"
            for name, sql in database.execute(query).fetchall():
                if not _SPATIAL_INDEX_SQL.fullmatch(sql):
                    raise ValueError(f"{name!r:.60} is a virtual table; export the fields to a new GeoPackage")
            database.execute("SELECT table_name FROM gpkg_contents LIMIT 0")
            view_names = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'view'")]
            _check_layer_count(len(view_names))
            for name in view_names:
                escaped_name = name.replace('"', '""')
                database.execute(f'DROP VIEW "{escaped_name}"')
    except sqlite3.Error as error:
        raise ValueError(f"not a readable GeoPackage: {error}") from error
    return view_names


def _read_layers(copy: Path, source: PurePosixPath, parsed: ParsedFeatures) -> None:
    import pyogrio.raw  # loads GDAL and pandas
    from pyogrio.errors import DataLayerError, DataSourceError

    is_shapefile = copy.suffix == ".shp"
    gdal_path = str(copy) if is_shapefile else f"GPKG:{copy}"
    try:
        with warnings.catch_warnings(action="ignore"):  # of unclosed rings, M values and nonconforming metadata
            layer_names = [name for name, geometry_type in pyogrio.list_layers(gdal_path) if geometry_type]
            _check_layer_count(len(layer_names))
            for layer_name in layer_names:
                metadata, _, geometries, columns = pyogrio.raw.read(
                    gdal_path, layer=layer_name, max_features=MAX_RINGS + 1, datetime_as_string=True
                )
                attributes = dict(zip(metadata["fields"], columns, strict=True))
                name = source.stem if is_shapefile else layer_name
                _add_layer(name, metadata["crs"], geometries, attributes, parsed)
    except (DataSourceError, DataLayerError, shapely.errors.GEOSException) as error:
        reason = str(error).replace(str(copy.with_suffix("")), source.stem)
        raise ValueError(f"not a readable {_FORMAT_NAMES[copy.suffix]}: {reason:.200}") from error


def _add_layer(
    name: str, crs: str | None, geometries: Any, attributes: Mapping[str, Any], parsed: ParsedFeatures
) -> None:
    """Add a layer's features, given as WKB. The only feature of a layer is named after it, unless it has a name."""
    if not len(geometries):
        return
    label = f"layer {name!r:.60}"
    with prefix_errors(label):
        if len(parsed.features) + len(geometries) > MAX_RINGS:
            raise ValueError(f"the file has more than {MAX_RINGS:,} shapes; save only the fields to fly")
        if not crs or "undefined" in crs.lower():
            raise ValueError("the layer has no CRS; assign one, or save the file in EPSG:4326")
        transformer = create_transformer(crs)
    name_columns = {key: column.tolist() for key, column in attributes.items() if key.lower() in ("name", "id")}
    for index, shape in enumerate(shapely.from_wkb(geometries, on_invalid="fix")):
        entry = {
            "type": "Feature",
            "properties": {key: _convert_attribute(column[index]) for key, column in name_columns.items()},
            # The round trip turns tuples into lists.
            "geometry": json.loads(json.dumps(shape.__geo_interface__)) if shape else None,
        }
        read_feature(entry, f"{label}, feature", index, transformer, parsed)
    if len(geometries) == 1 and not parsed.features[-1].name:
        parsed.features[-1].name = normalise_name(name)


def _convert_attribute(value: object) -> object:
    """Undo pyogrio's conversion of an integer column with nulls to floats with NaN."""
    if not isinstance(value, float):
        return value
    if math.isnan(value):
        return None
    return int(value) if value.is_integer() else value
