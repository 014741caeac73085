"""The 2-D regions in which each UAV may fly on real ground, and shortest paths within them.

Positions are in metres east (x) and north (y) of the server.
"""
