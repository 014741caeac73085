"""Shapefiles and GeoPackages, and the guards that keep GDAL from opening URLs or other files."""

import json
import socketserver
import sqlite3
import threading
import warnings
import zipfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pyogrio.raw
import pyproj
import pytest
import shapely

from tests.support.elevation_files import PROJECTION, write_geotiff
from tests.support.site_documents import (
    FIELD,
    KML,
    SHELL,
    make_network_link,
    make_polygon,
)
from uav.geospatial.readers.features import Position
from uav.geospatial.site import read_site
from uav.geospatial.terrain import load_terrain


def write_layer(path, shapes, crs="EPSG:4326", layer=None, **columns):
    transformer = pyproj.Transformer.from_crs(4326, crs, always_xy=True)
    projected = shapely.transform(shapes, transformer.transform, include_z=None, interleaved=False)
    geometry_type = shapes[0].geom_type + (" Z" if shapes[0].has_z else "")
    values = [np.array(column) for column in columns.values()]
    pyogrio.raw.write(
        path, shapely.to_wkb(projected), values, list(columns), layer=layer, crs=crs, geometry_type=geometry_type
    )
    return Path(path)


def zip_shapefiles():
    with zipfile.ZipFile("site.zip", "w") as archive:
        for file in Path().glob("*.*"):
            if file.suffix != ".zip":
                archive.write(file, f"export/{file.stem}{file.suffix.upper()}")
                archive.writestr(f"__MACOSX/export/._{file.name}", b"\0\5")
    return Path("site.zip")


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:32632", "EPSG:3857", "EPSG:3035", "EPSG:2056"])
@pytest.mark.parametrize("suffix", [".shp", ".zip", ".gpkg"])
def test_a_field_is_the_same_in_any_format_and_crs(suffix, crs):
    path = write_layer("farm.gpkg" if suffix == ".gpkg" else "farm.shp", [FIELD], crs, NAME=["Große Wiese"])
    [field] = read_site(zip_shapefiles() if suffix == ".zip" else path).fields
    assert field.name == "Große Wiese"
    assert field.outline.hausdorff_distance(FIELD) < 1e-7


@pytest.mark.parametrize("is_geopackage", [False, True])
def test_all_layers_are_read_each_in_its_crs(is_geopackage):
    layers = {
        "a": ([FIELD, shapely.box(8.6, 47.4, 8.61, 47.41)], "EPSG:32632", {"id": [2713.0, np.nan]}),
        "meadow": ([shapely.force_3d(shapely.box(8.7, 47.4, 8.71, 47.41), 412).exterior], "EPSG:4326", {}),
        "server": ([shapely.Point(8.5, 47.39, 410)], "EPSG:4326", {}),
        "well": ([shapely.Point(8.4, 47.39)], "EPSG:3857", {}),
    }
    for name, (shapes, crs, columns) in layers.items():
        simple_shapes = [shapely.LineString(shape) if shape.geom_type == "LinearRing" else shape for shape in shapes]
        write_layer("site.gpkg" if is_geopackage else f"{name}.shp", simple_shapes, crs, name, **columns)
    site = read_site(Path("site.gpkg") if is_geopackage else zip_shapefiles())
    assert [(field.name, field.elevation_range_m) for field in site.fields] == [
        ("2713", ()),
        ("1", ()),
        ("meadow", (412, 412)),
    ]
    assert site.server == Position(47.39, 8.5, 410)


def test_a_crs_name_in_a_windows_encoding_is_accepted():
    path = write_layer("farm.shp", [FIELD], "EPSG:32632")
    crs_file = path.with_suffix(".prj")
    crs_file.write_bytes(crs_file.read_bytes().replace(b"WGS_1984_UTM_Zone_32N", "Gauß".encode("cp1252")))
    assert read_site(path).fields[0].outline.hausdorff_distance(FIELD) < 1e-7


def test_edits_in_a_geopackage_that_is_still_open_are_read():
    path = write_layer("farm.gpkg", [FIELD], name=["old"])
    with closing(sqlite3.connect(path, autocommit=True)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        for (trigger,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            database.execute(f'DROP TRIGGER "{trigger}"')  # they call GDAL's functions
        database.execute("UPDATE farm SET name = 'new'")
        assert read_site(path).fields[0].name == "new"


@pytest.mark.parametrize(
    ("suffix", "size", "message"),
    [
        (".prj", 0, "needs farm.prj, its CRS"),
        (".prj", 20, "CRS|not a readable shapefile"),
        (".shx", 0, "needs farm.shx"),
        (".shx", 20, "not a readable shapefile"),
        (".shp", 150, "truncated after 150 bytes"),
        (".shp", 0, "is not a shapefile"),
        (".gpkg", 5000, "not a readable GeoPackage"),
    ],
)
def test_an_incomplete_file_is_rejected(suffix, size, message):
    path = write_layer("farm.gpkg" if suffix == ".gpkg" else "farm.shp", [FIELD])
    damaged = path.with_suffix(suffix)
    damaged.write_bytes(damaged.read_bytes()[:size])
    with pytest.raises(ValueError, match=message):
        read_site(path)


def test_views_are_not_evaluated(caplog):
    path = write_layer("farm.gpkg", [FIELD])
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            """CREATE VIEW copied AS SELECT * FROM farm;
            INSERT INTO gpkg_contents (table_name, data_type, srs_id) VALUES ('copied', 'features', 4326);
            INSERT INTO gpkg_geometry_columns VALUES ('copied', 'geom', 'POLYGON', 4326, 0, 0);"""
        )
    assert len(pyogrio.list_layers(path)) == 2
    assert len(read_site(path).fields) == 1
    assert "'copied' is an SQL view" in caplog.text


@pytest.fixture
def listener():
    """Yield the URL of a loopback server and the list of its connections."""
    connections = []
    with socketserver.TCPServer(("127.0.0.1", 0), lambda _, address, __: connections.append(address)) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield f"http://127.0.0.1:{server.server_address[1]}/a.geojson", connections
        server.shutdown()
        thread.join()


@pytest.fixture(autouse=True)
def _disable_proxies(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def make_vrt(source):
    layer = f'<OGRVRTLayer name="a"><SrcDataSource>{source}</SrcDataSource></OGRVRTLayer>'
    return f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>".encode()


def test_site_files_open_no_url_and_no_other_file(listener):
    url, connections = listener
    Path("a.geojson").write_text(json.dumps(make_polygon(SHELL)))
    shapefile = write_layer("farm.shp", [FIELD])
    for source in (f"/vsicurl/{url}", Path("a.geojson").resolve()):
        vrt = make_vrt(source)
        files = [(name, vrt) for name in ("farm.gpkg", "farm.geojson", "farm.kml", "farm.zip", "farm.poly")]
        files += [("farm.gpkg", b"SQLite format 3\0" + vrt), ("farm.shp", b"\0\0\x27\x0a" + bytes(96) + vrt)]
        files += [
            ("farm.shp", vrt),
            ("farm.kml", KML.replace("<Document>", f"<Document>{make_network_link(source)}").encode()),
        ]
        linked_crs = {"type": "link", "properties": {"href": str(source), "type": "proj4"}}
        files += [("farm.geojson", json.dumps(make_polygon(SHELL, crs=linked_crs)).encode())]
        for name, content in files:
            Path(name).write_bytes(content)
            with pytest.raises(ValueError, match=f"^{name}: "):
                read_site(Path(name))
    Path("farm.gpkg").unlink()
    with pytest.raises(ValueError, match="is not a shapefile"):
        read_site(zip_shapefiles())
    for path in (f"/vsicurl/{url}.shp", f"{url}.gpkg"):
        with pytest.raises(FileNotFoundError):
            read_site(Path(path))
    assert not connections

    # Without the guards, GDAL connects.
    shapefile.write_bytes(make_vrt(f"/vsicurl/{url}"))
    with warnings.catch_warnings(action="ignore"), suppress(RuntimeError):
        pyogrio.raw.read(shapefile.rename("unguarded.gpkg"))
    assert connections


def test_a_geopackage_with_a_virtual_table_is_rejected():
    path = write_layer("farm.gpkg", [FIELD])
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            """PRAGMA writable_schema = ON;
            INSERT INTO sqlite_master
            VALUES ('table', 'a', 'a', 0, 'CREATE VIRTUAL TABLE a USING VirtualOGR("a.geojson")');"""
        )
    with pytest.raises(ValueError, match="'a' is a virtual table"):
        read_site(path)


def test_an_elevation_file_opens_no_url(listener):
    url, connections = listener
    band = (
        f"<VRTRasterBand><SimpleSource><SourceFilename>/vsicurl/{url}</SourceFilename></SimpleSource></VRTRasterBand>"
    )
    flags = '<Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata>'
    vrt = f'<VRTDataset rasterXSize="60" rasterYSize="60">{flags}{band}</VRTDataset>'
    path = write_geotiff(np.full((60, 60), 400.0))
    for name in ("virtual.tif", f"{path}.msk", f"{path}.ovr"):
        Path(name).write_text(vrt)
    bounds_m = (-100, -100, 100, 100)
    assert load_terrain(path, PROJECTION, bounds_m).server_elevation_m == 400
    with pytest.raises(ValueError, match="not a readable GeoTIFF"):
        load_terrain(Path("virtual.tif"), PROJECTION, bounds_m)
    for remote_path in (url, f"/vsicurl/{url}"):
        with pytest.raises(FileNotFoundError):
            load_terrain(Path(remote_path), PROJECTION, bounds_m)
    assert not connections
