"""Coverage path planning: the assignment of fields to UAVs, and the back-and-forth route over each UAV's area.

`mission_builder` is the entry point. A *sweep* is one flight over a whole area, and a *track* is a straight part of it
on which the camera runs. Positions are in metres east (x) and north (y) of the server.
"""
