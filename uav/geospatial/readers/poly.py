"""Reads Mission Planner's polygon file: one vertex per line, as latitude and longitude."""

import re

import numpy as np

from uav.geospatial.readers.features import MAX_VERTICES, ParsedFeatures

_NUMBER = r"[-+]?\d+(?:{}\d*)?(?:[eE][-+]?\d+)?"
_DECIMAL_POINT_VERTEX = re.compile(r"({0})(?:\s*[,;]\s*|\s+)({0})".format(_NUMBER.format(r"\.")))
# Older releases write numbers in the computer's locale.
_DECIMAL_COMMA_VERTEX = re.compile(r"({0})(?:\s*;\s*|\s+)({0})".format(_NUMBER.format(",")))


def read_poly(content: bytes) -> ParsedFeatures:
    vertices_deg = []
    for line_number, line in enumerate(content.decode("utf-8-sig").splitlines(), 1):
        text = line.partition("#")[0].strip()
        if not text:
            continue
        match = _DECIMAL_POINT_VERTEX.fullmatch(text) or _DECIMAL_COMMA_VERTEX.fullmatch(text)
        if match is None:
            raise ValueError(f"line {line_number}: {text!r:.60} is not a latitude and a longitude")
        latitude_deg, longitude_deg = (float(number.replace(",", ".")) for number in match.groups())
        vertices_deg.append((longitude_deg, latitude_deg))
        if len(vertices_deg) > MAX_VERTICES:
            break
    parsed = ParsedFeatures()
    parsed.count_ring(len(vertices_deg))
    if vertices_deg:
        parsed.add_feature("polygon", 0).polygons.append([np.array(vertices_deg)])
    return parsed
