"""Sites and terrain from users' files, validated and projected from WGS84 to a local plane.

Positions are in metres east (x) and north (y) of the server, unless their names end in `_deg`.
"""
