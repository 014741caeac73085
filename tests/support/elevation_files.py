"""Writes synthetic elevation rasters."""

from pathlib import Path

import rasterio
from rasterio import Affine

from uav.geospatial.projection import Projection

PROJECTION = Projection(50, 20)
LOCAL_CRS = "+proj=aeqd +lat_0=50 +lon_0=20 +datum=WGS84"
# Pixel [30, 30] is centred on the server, and pixels are 10 m wide.
LOCAL_TRANSFORM = Affine(10, 0, -305, 0, -10, 305)


def write_geotiff(values, crs=LOCAL_CRS, transform=LOCAL_TRANSFORM, nodata=None, tags=None, **attributes):
    """Write dem.tif in the working directory. `attributes` are those of its band: scales, offsets or units."""
    bands = values.reshape(-1, *values.shape[-2:])
    count, height, width = bands.shape
    with rasterio.open("dem.tif", "w", "GTiff", width, height, count, crs, transform, values.dtype, nodata) as dataset:
        dataset.update_tags(**(tags or {}))
        for name, value in attributes.items():
            setattr(dataset, name, [value])
        dataset.write(bands)
    return Path("dem.tif")
