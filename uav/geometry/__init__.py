"""The geometry of flights: paths, scan routes and the areas that they cover."""
