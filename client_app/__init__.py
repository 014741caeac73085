"""The ClientApp. In each round it receives the weights, senses, stores the samples, trains and replies.

Start at `app`. `sensing_client` and `uav_client` hold the round of each workload, and `device` holds real devices.
"""
