"""The readers of GeoJSON, KML, KMZ, QGroundControl plans and .poly files, and the selection of fields."""

import json
from pathlib import Path

import numpy as np
import pytest
import shapely

from tests.support.ideal_autopilot import convert_to_local_m
from tests.support.site_documents import (
    BARN,
    FIELD,
    KML,
    PLACEMARK,
    POND,
    SHELL,
    make_collection,
    make_crs,
    make_feature,
    make_kml,
    make_kml_polygon,
    make_kmz,
    make_network_link,
    make_placemark,
    make_point,
    make_polygon,
    make_square,
)
from uav.geospatial.projection import Projection
from uav.geospatial.readers.features import MAX_RINGS, MAX_VERTICES, Position
from uav.geospatial.readers.files import MAX_BYTES
from uav.geospatial.site import read_site

PROJECTION = Projection(47.4, 8.5)
BOW_TIE = [SHELL[corner] for corner in (0, 1, 3, 2)]


def swap_coordinates(ring):
    return [corner[::-1] for corner in ring]


def make_scan_item(ring, item_type="survey"):
    return {"type": "ComplexItem", "complexItemType": item_type, "polygon": swap_coordinates(ring)}


def make_plan(*items, **fences):
    items = [{"type": "SimpleItem", "command": 22}, *items]
    mission = {"items": items, "plannedHomePosition": [47.39, 8.49, 488.5]}
    return {"fileType": "Plan", "mission": mission, "geoFence": fences}


def read_content(content, name="farm.geojson"):
    """Write `content` (bytes, text or a JSON value) to a file and read it as a site."""
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    if isinstance(content, str):
        content = content.encode()
    Path(name).write_bytes(content)
    return read_site(Path(name))


GEOJSON = json.dumps(
    make_collection(make_feature(make_polygon(SHELL, POND, BARN), "Große Wiese")), indent=1, ensure_ascii=False
)
EQUIVALENT_FILES = {
    "clean.geojson": GEOJSON,
    "WINDOWS.JSON": GEOJSON.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell.geojson": GEOJSON.encode("utf-16"),
    "qgis.geojson": json.loads(GEOJSON) | {"crs": make_crs("urn:ogc:def:crs:OGC:1.3:CRS84")},
    "epsg.geojson": json.loads(GEOJSON) | {"crs": make_crs("EPSG:4326")},
    "shapefile.geojson": make_feature(make_polygon(SHELL, POND, BARN), properties={"NAME": " Große\xa0Wiese"}),
    "heights.geojson": make_feature(
        make_polygon([[*vertex, 9] for vertex in [*SHELL, SHELL[0]][::-1]], POND, BARN), id="Große Wiese"
    ),
    "nested.json": make_feature(
        {"type": "GeometryCollection", "geometries": [make_polygon(SHELL, POND, BARN)]}, "Große Wiese"
    ),
    "clean.kml": KML,
    "WINDOWS.KML": KML.replace("\n", "\r\n").encode("utf-8-sig"),
    "wide.kml": f'<?xml version="1.0" encoding="UTF-16"?>{KML}'.encode("utf-16"),
    "western.kml": f'<?xml version="1.0" encoding="windows-1252"?>{KML}'.encode("cp1252"),
    "old.kml": make_kml(f"<Folder><Folder>{PLACEMARK}</Folder></Folder>", "http://earth.google.com/kml/2.0"),
    "typed.kml": make_kml(
        make_placemark(make_kml_polygon(SHELL, POND, BARN, separator=", "), "Große Wiese"), namespace=""
    ),
    "undeclared-prefix.kml": KML.replace("<Document>", '<Document xsi:schemaLocation="a"><gx:Tour/>'),
    "one-boundary.kml": KML.replace("</innerBoundaryIs><innerBoundaryIs>", ""),
    "earth.kmz": make_kmz({"doc.kml": KML, "files/pin.png": "", "__MACOSX/._doc.kml": b"\0\5"}),
    "gdal.kmz": make_kmz({"doc.kml": make_kml(make_network_link("layers/farm.kml")), "layers/farm.kml": KML}),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_a_field_is_the_same_in_every_format_and_encoding(name):
    site = read_content(EQUIVALENT_FILES[name], name)
    [field] = site.fields
    assert (field.name, site.server, site.no_fly) == ("Große Wiese", None, [])
    assert field.outline.equals(FIELD)


def test_a_field_may_have_several_parts():
    parts = [SHELL, make_square(8.6)]
    multi_geometry = f"<MultiGeometry>{''.join(map(make_kml_polygon, parts))}</MultiGeometry>"
    multi_polygon = {"type": "MultiPolygon", "coordinates": [[part] for part in parts]}
    for site in read_content(multi_polygon), read_content(make_kml(make_placemark(multi_geometry)), "farm.kml"):
        [field] = site.fields
        assert field.name == "0"
        assert field.outline.equals(shapely.MultiPolygon(map(shapely.Polygon, parts)))


@pytest.mark.parametrize("name", ["urn:ogc:def:crs:EPSG::25832", "http://www.opengis.net/def/crs/EPSG/0/32632"])
def test_the_crs_member_is_applied(name):
    """On the central meridian of UTM zone 32, 9° east, the scale factor is 0.9996."""
    field = make_feature(make_polygon(make_square(500_000, 5_700_000, 100)))
    server = make_feature(make_point(500_000, 5_700_000))
    site = read_content(make_collection(field, server, crs=make_crs(name)))
    assert site.server.longitude_deg == pytest.approx(9)
    [area], _ = site.project_to_metres(Projection(site.server.latitude_deg, 9))
    assert area.bounds == pytest.approx((0, 0, 100.04, 100.04), abs=0.005)


def test_a_plan_gives_surveys_as_fields_and_structures_as_obstacles(caplog):
    landing = {"type": "ComplexItem", "complexItemType": "fwLandingPattern"}
    site = read_content(make_plan(make_scan_item(POND, "StructureScan"), make_scan_item(SHELL), landing), "farm.plan")
    assert [(field.name, field.outline) for field in site.fields] == [("0", shapely.Polygon(SHELL))]
    assert site.server == Position(47.39, 8.49, 488.5)
    assert site.no_fly == [shapely.Polygon(POND)]
    assert "item 1 (StructureScan) is an obstacle, not a field; item 3 (fwLandingPattern) has no" in caplog.text


def test_a_corridor_scan_is_a_strip_of_its_width():
    polyline = swap_coordinates(PROJECTION.to_degrees([(0, 0), (100, 0), (100, 50)]).tolist())
    corridor = {"type": "ComplexItem", "complexItemType": "CorridorScan", "polyline": polyline, "CorridorWidth": 20}
    [area], _ = read_content(make_plan(corridor), "road.plan").project_to_metres(PROJECTION)
    assert (area ^ (shapely.box(0, -10, 110, 10) | shapely.box(90, 0, 110, 50))).area < 0.01


def make_line(vertices):
    return {"type": "LineString", "coordinates": vertices}


def make_kml_line(vertices, tag="LineString"):
    return f"<{tag}><coordinates>{' '.join(f'{lon},{lat}' for lon, lat in vertices)}</coordinates></{tag}>"


SINGLE_RING_FILES = {
    "closed.geojson": make_line([*SHELL, SHELL[0]]),
    "almost-closed.geojson": make_line([*SHELL, [8.50001, 47.39999]]),
    "closed.kml": make_kml(make_placemark(make_kml_line([*SHELL, SHELL[0]]))),
    "ring.kml": make_kml(make_placemark(make_kml_line(SHELL, "LinearRing"))),
    "planner.poly": "#saved by Mission Planner\r\n" + "".join(f"{lat} {lon}\r\n" for lon, lat in [*SHELL, SHELL[0]]),
    "german.poly": "".join(f"{lat} {lon}\n" for lon, lat in SHELL).replace(".", ","),
    "typed.poly": "".join(f" {lat}, {lon}\n\n" for lon, lat in SHELL).encode("utf-8-sig"),
}


@pytest.mark.parametrize("name", SINGLE_RING_FILES)
def test_a_closed_line_or_a_poly_file_is_a_field(name):
    [area], _ = read_content(SINGLE_RING_FILES[name], name).project_to_metres(PROJECTION)
    assert area.equals(PROJECTION.to_metres(shapely.Polygon(SHELL)))


def test_a_closed_line_beside_polygons_is_flown_only_if_selected(caplog):
    lines = [
        make_feature(make_line([*ring, ring[0]]), name) for ring, name in ((POND, "a"), (BOW_TIE, "b"), (BARN, "c"))
    ]
    site = read_content(make_collection(*lines, make_feature(make_polygon(SHELL), "a")))
    assert site.resolve_selection(None) == site.resolve_selection(["a"]) == [0]
    assert site.project_to_metres(PROJECTION, ["c"])[0][0].equals(PROJECTION.to_metres(shapely.Polygon(BARN)))
    assert "feature 0 ('a') is no polygon, and is flown only if selected as 1; feature 1 ('b') has a" in caplog.text


@pytest.mark.parametrize(("stored", "typed"), [("Su\u0308d", "S\xfcd"), ("S\xfcd", "Su\u0308d")])
def test_names_match_in_any_unicode_form(stored, typed):
    site = read_content(
        make_collection(make_feature(make_polygon(make_square(9)), "Sud"), make_feature(make_polygon(SHELL), stored))
    )
    assert site.resolve_selection([typed]) == [1]


@pytest.mark.parametrize(
    ("names", "longitude_deg"),
    [(["gate"], 8), (["gate", "Server"], 9), (["HOME", "well"], 8), (["gate", "well"], None)],
)
def test_the_server_is_the_named_or_the_only_point(names, longitude_deg):
    points = [make_feature(make_point(8 + index, 47, 410), name) for index, name in enumerate(names)]
    expected = None if longitude_deg is None else Position(47, longitude_deg, 410)
    assert read_content(make_collection(make_feature(make_polygon(SHELL)), *points)).server == expected


@pytest.mark.parametrize(("mode", "elevation_m"), [("absolute", 410), ("relativeToGround", None)])
def test_a_kml_height_is_an_elevation_only_if_absolute_and_a_label_is_no_server(mode, elevation_m):
    kml_point = f"<Point><altitudeMode>{mode}</altitudeMode><coordinates>8,47,410</coordinates></Point>"
    label = "<Point><coordinates>8.502,47.402</coordinates></Point>"
    labelled_field = f"<MultiGeometry>{label}{make_kml_polygon(SHELL)}</MultiGeometry>"
    site = read_content(make_kml(make_placemark(kml_point) + make_placemark(labelled_field)), "farm.kml")
    assert site.server == Position(47, 8, elevation_m)


def test_an_open_line_is_logged_as_unused(caplog):
    read_content(
        make_collection(
            make_feature(make_polygon(SHELL)), make_feature({"type": "LineString", "coordinates": POND}, "pond")
        )
    )
    read_content(make_kml(PLACEMARK + make_placemark("<LineString/>", "wire")), "farm.kml")
    assert "farm.geojson: not used: feature 1 ('pond') has a line" in caplog.text
    assert "farm.kml: not used: placemark 1 ('wire') has a LineString" in caplog.text


ENTITY = '<!DOCTYPE kml [<!ENTITY other SYSTEM "other.txt">]>'
INVALID_FILES = {
    "crossing.geojson": (
        make_feature(make_polygon(BOW_TIE), "north"),
        r"feature 0 \('north'\): the boundary crosses itself .* at longitude 8.502, latitude 47.402$",
    ),
    "crossing.plan": (
        make_plan(make_scan_item(BOW_TIE)),
        "item 1: the boundary crosses .* longitude 8.502, latitude 47.402$",
    ),
    "outside.geojson": (
        make_polygon(SHELL, make_square(9)),
        "a hole lies outside the boundary at longitude 9, latitude 47.4",
    ),
    "island.geojson": ({"type": "MultiPolygon", "coordinates": [[SHELL], [BARN]]}, "two of its polygons overlap"),
    "flat.geojson": (make_polygon([[8.1, 47.1], [8.2, 47.2], [8.3, 47.3]]), "has no area"),
    "short.geojson": (make_polygon(SHELL[:2]), "fewer than three corners"),
    "metres.geojson": (
        make_polygon(make_square(412_000, 5_700_000, 100)),
        "latitude 5700000 is out of range .* look like metres",
    ),
    "swapped.kml": (
        make_kml(make_placemark(make_kml_polygon(make_square(47.6, -122.1)))),
        "placemark 0: .* look swapped",
    ),
    "far-point.geojson": (
        make_collection(make_polygon(SHELL), make_point(200, 47)),
        "feature 1: longitude 200, .* out of range",
    ),
    "nan.geojson": (make_polygon([[np.nan, 47], *SHELL]), "longitude nan, latitude 47 is not a pair of finite numbers"),
    "nan-height.geojson": (make_collection(make_polygon(SHELL), make_point(8, 47, np.nan)), "the height is nan"),
    "text.geojson": (make_polygon([["8.5", 47], *SHELL]), 'a coordinate must be a number, not "8.5"'),
    "shallow.geojson": (make_polygon(*SHELL), "a position must be a list, not 8.5"),
    "pole.geojson": (make_polygon([[0, 89], [120, 89], [-120, 88]]), "surrounds a pole"),
    "servers.geojson": (
        make_collection(
            make_polygon(SHELL), make_feature(make_point(8, 47), "home"), make_feature(make_point(9, 47), "server")
        ),
        "more than one point is the server: feature 1 .*, feature 2",
    ),
    "nad27.geojson": (
        make_polygon(make_square(-91.5, 42.4), crs=make_crs("EPSG:4267")),
        r"converts to WGS84 only within \d+ m",
    ),
    "unknown-crs.geojson": (make_polygon(SHELL, crs=make_crs("EPSG:1")), "crs: 'EPSG:1' is unknown"),
    "proj-crs.geojson": (make_polygon(SHELL, crs=make_crs("+proj=longlat +nadgrids=other.gsb")), "is unknown"),
    "linked-crs.geojson": (
        make_polygon(SHELL, crs={"type": "link", "properties": {"href": "a.wkt"}}),
        'crs: "name" is',
    ),
    "twice.geojson": ('{"type": "FeatureCollection", "features": [], "features": []}', "has 'features' twice"),
    "points.geojson": (make_point(8, 47), "has no polygon"),
    "path.kml": (make_kml(make_placemark("<LineString/>")), "has no polygon to scan; placemark 0 has a LineString"),
    "route.plan": (make_plan(), "the plan has no polygon"),
    "radius.plan": (
        make_plan(make_scan_item(SHELL), circles=[{"inclusion": False, "circle": {"radius": 0}}]),
        "circle 0: the radius",
    ),
    "cut.geojson": (GEOJSON[:200], r"not valid JSON: .* line \d+"),
    "western.geojson": (GEOJSON.encode("cp1252"), "save the file as UTF-8"),
    "deep.geojson": ("[" * 100_000, "nested too deeply"),
    "cut.kml": (KML[:200], r"not valid XML: .* line \d+"),
    "commas.kml": (KML.replace("8.5,47.4,", "8,5,47,4,"), "'8,5,47,4,0' is not longitude,latitude"),
    "misspelt.kml": (KML.replace("innerBoundaryIs", "innerboundaryis"), "any others in innerBoundaryIs"),
    "link.kml": (make_kml(PLACEMARK + make_network_link("other.kml")), "NetworkLink to 'other.kml' is not followed"),
    "entity.kml": (ENTITY + KML.replace("Wiese", "&other;"), "undefined entity"),
    "cut.kmz": (EQUIVALENT_FILES["earth.kmz"][:200], "not a readable KMZ archive"),
    "empty.kmz": (make_kmz({"a.txt": ""}), "contains no .kml file"),
    "osmosis.poly": ("farm\n1\n 8.5 47.4\nEND\nEND\n", "line 1: 'farm' is not a latitude and a longitude"),
    "open.geojson": (make_line(SHELL), "has a line that is not closed"),
    "crossing-line.geojson": (make_line([*BOW_TIE, BOW_TIE[0]]), "feature 0: the boundary crosses itself"),
    "tower.plan": (make_plan(make_scan_item(SHELL, "StructureScan")), "has no polygon to scan; .* is an obstacle"),
    "farm.dxf": (b"", "files that end in .geojson"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_an_invalid_file_is_rejected_with_a_specific_message(name):
    content, message = INVALID_FILES[name]
    Path("other.txt").write_text("Wiese")
    with pytest.raises(ValueError, match=f"^{name}: .*{message}"):
        read_content(content, name)


@pytest.mark.parametrize(
    ("name", "make_content", "message"),
    [
        ("a.kml", lambda: bytes(MAX_BYTES + 1), "larger than 32 MiB"),
        ("a.kmz", lambda: make_kmz({"doc.kml": bytes(MAX_BYTES + 1)}), "unpacks to more than 32 MiB"),
        ("a.json", lambda: make_polygon([0] * (MAX_VERTICES + 1)), "more than 500,000 vertices"),
        ("a.json", lambda: make_polygon(*[[]] * (MAX_RINGS + 1)), "more than 20,000 shapes"),
    ],
)
def test_a_file_beyond_a_size_limit_is_rejected(name, make_content, message):
    with pytest.raises(ValueError, match=message):
        read_content(make_content(), name)


@pytest.mark.parametrize("home", [(47.4, 8.5), (-16.8, 179.999), (78.2, 15.6), (90, 0)])
def test_metres_are_east_and_north_on_the_ellipsoid(home):
    points_m = np.random.default_rng(0).uniform(-3000, 3000, (20, 2))
    degrees = Projection(*home).to_degrees(points_m)
    assert np.abs(degrees[:, 0]).max() <= 180
    assert [convert_to_local_m(lat, lon, home) for lon, lat in degrees] == pytest.approx(points_m, abs=0.001)
    assert Projection(*home).to_metres(degrees) == pytest.approx(points_m, abs=0.001)


def test_a_field_across_the_antimeridian_is_one_polygon():
    wrapped_ring = [[179.998, -17], [-179.998, -17], [-179.998, -16.996], [179.998, -16.996]]
    halves = [
        [[[side * lon, lat] for lon, lat in shapely.box(179.998, -17, 180, -16.996).exterior.coords]]
        for side in (1, -1)
    ]
    expected = shapely.Polygon([convert_to_local_m(lat, lon, (-17, -180)) for lon, lat in wrapped_ring])
    for geometry in make_polygon(wrapped_ring), {"type": "MultiPolygon", "coordinates": halves}:
        [area], _ = read_content(geometry).project_to_metres(Projection(-17, -180))
        assert area.geom_type == "Polygon"
        assert area.hausdorff_distance(expected) < 0.01


def test_a_hole_that_touches_the_boundary_is_valid_in_metres():
    [area], _ = read_content(make_polygon(SHELL, [[8.502, 47.4], [8.503, 47.401], [8.501, 47.401]])).project_to_metres(
        PROJECTION
    )
    assert area.is_valid
    assert area.area == pytest.approx(15 / 16 * PROJECTION.to_metres(shapely.Polygon(SHELL)).area, rel=1e-4)


def read_named_fields():
    names = ["north", "2713", "twin", "twin", "0"]
    return read_content(
        make_collection(
            *(make_feature(make_polygon(make_square(8.5 + index / 100)), name) for index, name in enumerate(names))
        )
    )


def test_fields_are_selected_by_name_or_index():
    all_areas, _ = read_named_fields().project_to_metres(PROJECTION)
    assert read_named_fields().project_to_metres(PROJECTION, [3, "north", 2713, "0"])[0] == [
        all_areas[index] for index in (3, 0, 1, 4)
    ]


@pytest.mark.parametrize(
    ("select", "message"),
    [
        (["south"], r"no field 'south'; the fields are 0 \('north'\), 1 \('2713'\), 2"),
        ([-1], "no field -1"),
        (["twin"], r"any of the fields 2 \('twin'\), 3 \('twin'\)"),
        ([0], r"any of the fields 0 \('north'\), 4 \('0'\)"),
        ([1, "2713"], "none twice"),
        ([], "at least one"),
    ],
)
def test_an_invalid_selection_is_rejected(select, message):
    with pytest.raises(ValueError, match=f"^farm.geojson: .*{message}"):
        read_named_fields().project_to_metres(PROJECTION, select)


def test_a_server_with_swapped_coordinates_is_rejected():
    with pytest.raises(ValueError, match=r"field 0 \('north'\) reaches 5,... km from the server.* swapped"):
        read_named_fields().project_to_metres(Projection(8.5, 47.4))


def read_overlapping_fields(overlap_m):
    return read_content(
        make_collection(
            make_feature(make_polygon(SHELL), "a"),
            make_feature(make_polygon(make_square(8.504 - overlap_m / 75_480)), "b"),
        )
    )


def test_a_sliver_between_fields_goes_to_the_first():
    (first, second), _ = read_overlapping_fields(1.5).project_to_metres(PROJECTION)
    assert (first & second).area < 1e-6
    assert first.area - second.area == pytest.approx(1.5 * 444.7, rel=0.01)


def test_overlapping_fields_are_rejected_unless_only_one_is_selected():
    site = read_overlapping_fields(3)
    with pytest.raises(ValueError, match=r"fields 0 \('a'\) and 1 \('b'\) overlap by 1,33. m²"):
        site.project_to_metres(PROJECTION)
    assert len(site.project_to_metres(PROJECTION, ["b"])[0]) == 1
