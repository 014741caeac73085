"""Builders of synthetic GeoJSON, KML and KMZ documents, and an example field with two holes."""

import io
import zipfile

import shapely


def make_square(west=8.5, south=47.4, size=0.004):
    """Return an open ring, by default as [longitude, latitude]."""
    return [[west, south], [west + size, south], [west + size, south + size], [west, south + size]]


SHELL = make_square()
POND = make_square(8.501, 47.401, 0.0005)
BARN = make_square(8.503, 47.403, 0.0002)
FIELD = shapely.Polygon(SHELL, [POND, BARN])


def make_polygon(*rings, **members):
    return {"type": "Polygon", "coordinates": rings, **members}


def make_point(*position):
    return {"type": "Point", "coordinates": position}


def make_feature(geometry, name=None, **members):
    return {"type": "Feature", "properties": {"name": name}, "geometry": geometry, **members}


def make_collection(*features, **members):
    return {"type": "FeatureCollection", "features": features, **members}


def make_crs(name):
    return {"type": "name", "properties": {"name": name}}


def make_kml_polygon(shell, *holes, separator=","):
    def make_boundary(side, ring):
        text = "\n\t".join(separator.join(map(str, [*corner, 0])) for corner in ring)
        return f"<{side}BoundaryIs><LinearRing><coordinates>{text}</coordinates></LinearRing></{side}BoundaryIs>"

    inner_boundaries = "".join(make_boundary("inner", hole) for hole in holes)
    return f"<Polygon>{make_boundary('outer', shell)}{inner_boundaries}</Polygon>"


def make_placemark(geometry, name=""):
    return f"<Placemark><name>{name}</name>{geometry}</Placemark>"


def make_kml(content, namespace="http://www.opengis.net/kml/2.2"):
    return f'<kml xmlns="{namespace}">\n<Document>{content}</Document>\n</kml>'


def make_network_link(target):
    return f"<NetworkLink><Link><href>{target}</href></Link></NetworkLink>"


def make_kmz(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


PLACEMARK = make_placemark(make_kml_polygon(SHELL, POND, BARN), "Große Wiese")
KML = make_kml(PLACEMARK)
