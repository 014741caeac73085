"""One reader for each file format. Site readers return `ParsedFeatures`, which `uav.geospatial.site` validates."""
