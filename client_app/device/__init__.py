"""Real devices on deployed nodes: their device.toml, their sample sources and their sample store.

`sensing_client` and `uav_client` hold the sensing and storing steps of a round.
"""
