"""The physical models of a UAV: propulsion, radio link, camera and detection confidence."""
