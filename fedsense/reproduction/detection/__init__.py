"""The reproduction targets that simulate UAV missions and train detectors."""
