"""The accumulate schedule: a UAV keeps its images, lands once it has enough, and goes on training on its pad.

The sensing probability (5) is the fraction of the images that are valid, as in (6). Only those are stored. A UAV
always has stored images to train on, so none drops out of a round.
"""
