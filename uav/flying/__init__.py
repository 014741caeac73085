"""The flight model: legs and their dynamics, sorties, transit altitudes, and the replay that verifies a plan."""
