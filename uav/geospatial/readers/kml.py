"""Reads KML and KMZ. No external entity is resolved, and no link is followed.

GDAL's KML driver is not used, since it drops holes without an error where a boundary element is malformed.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from uav.geometry.paths import Array
from uav.geospatial.polygons import close_line
from uav.geospatial.readers.features import Feature, ParsedFeatures, Position, prefix_errors
from uav.geospatial.readers.files import unpack_archive

_NON_AREA_TAGS = ("Track", "MultiTrack", "Model")


def read_kml(content: bytes) -> ParsedFeatures:
    parsed = ParsedFeatures()
    _read_document(content, parsed, archive_names=())
    return parsed


def read_kmz(content: bytes) -> ParsedFeatures:
    """Read every KML file in the archive, since GDAL writes one for each layer and a main file that links to them."""
    parsed = ParsedFeatures()
    documents = unpack_archive(content, [".kml"], "KMZ")
    if not documents:
        raise ValueError("the archive contains no .kml file")
    for name, document in documents.items():
        with prefix_errors(name):
            _read_document(document, parsed, archive_names=documents)
    return parsed


def _parse_xml(content: bytes) -> Element:
    """Return the root, with tags stripped of their prefixes. These need no declaration, which exporters often omit."""

    def reject_entity(name: str | None, *_: object) -> int:
        raise ValueError(f"not valid XML: undefined entity {name!r:.60} in line {parser.CurrentLineNumber}")

    builder = TreeBuilder()
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = lambda tag, attributes: builder.start(tag.rpartition(":")[2], attributes)
    parser.EndElementHandler = lambda tag: builder.end(tag.rpartition(":")[2])
    parser.CharacterDataHandler = builder.data
    parser.ExternalEntityRefHandler = reject_entity
    parser.SkippedEntityHandler = reject_entity
    try:
        parser.Parse(content, True)
    except (expat.ExpatError, LookupError) as error:
        raise ValueError(f"not valid XML: {error}") from error
    return builder.close()


def _read_document(content: bytes, parsed: ParsedFeatures, archive_names: Collection[str]) -> None:
    root = _parse_xml(content)
    for link in root.iter("NetworkLink"):
        target = link.findtext(".//href", "").strip()
        if target not in archive_names:
            raise ValueError(f"the NetworkLink to {target!r:.80} is not followed; save its content in the file itself")
    for placemark in root.iter("Placemark"):
        name = placemark.findtext("name", "").strip() or placemark.get("id", "")
        feature = parsed.add_feature("placemark", len(parsed.features), name)
        with prefix_errors(feature.location):
            _read_geometries(placemark, feature, parsed)


def _read_geometries(parent: Element, feature: Feature, parsed: ParsedFeatures) -> None:
    for element in parent:
        if element.tag == "Polygon":
            _read_polygon(element, feature, parsed)
        elif element.tag == "Point":
            _read_point(element, feature, parsed)
        elif element.tag in ("LineString", "LinearRing"):
            if not _read_closed_line(element, feature):
                parsed.unused.append(f"{feature.location} has a {element.tag} that is not closed")
        elif element.tag in _NON_AREA_TAGS:
            parsed.unused.append(f"{feature.location} has a {element.tag}, which is not an area")
        else:
            _read_geometries(element, feature, parsed)


def _read_point(point: Element, feature: Feature, parsed: ParsedFeatures) -> None:
    altitude_mode = _get_altitude_mode(point)
    for longitude_deg, latitude_deg, *heights_m in _read_tuples(point.findtext("coordinates", ""), parsed):
        is_elevation = altitude_mode == "absolute" or (not altitude_mode and any(heights_m))
        elevation_m = heights_m[0] if heights_m and is_elevation else None
        feature.points.append(Position(latitude_deg, longitude_deg, elevation_m))


def _read_polygon(polygon: Element, feature: Feature, parsed: ParsedFeatures) -> None:
    outer = polygon.findall("outerBoundaryIs//coordinates")
    inner = polygon.findall("innerBoundaryIs//coordinates")
    if len(outer) != 1 or len(polygon.findall(".//coordinates")) != 1 + len(inner):
        raise ValueError("a Polygon needs one ring in outerBoundaryIs, and any others in innerBoundaryIs")
    rings = [_read_tuples("".join(ring.itertext()), parsed) for ring in outer + inner]
    feature.polygons.append([_get_degrees(ring) for ring in rings])
    for ring in rings:
        feature.elevations_m += _get_elevations_m(polygon, ring)


def _read_closed_line(line: Element, feature: Feature) -> bool:
    """Add the area that `line` encloses to `feature`, and return whether it is a well-formed closed line."""
    with suppress(ValueError):
        vertices = _read_tuples(line.findtext("coordinates", ""), ParsedFeatures())
        ring_deg = _get_degrees(vertices) if line.tag == "LinearRing" else close_line(_get_degrees(vertices))
        if ring_deg is not None:
            feature.elevations_m += _get_elevations_m(line, vertices)
            feature.implied_polygons.append([ring_deg])
            return True
    return False


def _get_altitude_mode(geometry: Element) -> str:
    return geometry.findtext(".//altitudeMode", "").strip()


def _get_elevations_m(geometry: Element, vertices: list[list[float]]) -> list[float]:
    """Return the heights of `vertices` if they are above sea level.

    Without an altitude mode, viewers ignore heights. Converters such as ogr2ogr still write elevations that way, so
    heights that vary count as elevations.
    """
    heights_m = [height_m for vertex in vertices for height_m in vertex[2:]]
    altitude_mode = _get_altitude_mode(geometry)
    are_elevations = altitude_mode == "absolute" or (not altitude_mode and len(set(heights_m)) > 1)
    return heights_m if are_elevations else []


def _get_degrees(vertices: list[list[float]]) -> Array:
    return np.array([vertex[:2] for vertex in vertices]).reshape(-1, 2)


def _read_tuples(text: str, parsed: ParsedFeatures) -> list[list[float]]:
    tokens = re.sub(" ?, ?", ",", " ".join(text.split())).split()
    parsed.count_ring(len(tokens))
    return [_parse_tuple(token) for token in tokens]


def _parse_tuple(token: str) -> list[float]:
    if token.count(",") in (1, 2):
        with suppress(ValueError):
            return [float(number) for number in token.split(",")]
    raise ValueError(f"{token!r:.60} is not longitude,latitude or longitude,latitude,height with decimal points")
