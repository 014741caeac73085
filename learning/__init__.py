"""Data, models and local training, independent of Flower and Hydra.

The top-level modules hold what configs and users' code refer to: the data loaders (`arrays`, `image_folders`, `mnist`,
`multiview`), `models`, `objectives`, `partitions`, `server_updates`, `preprocessing`, and the model state as a vector
(`weights`, `vector`, `quantisation`). The packages `data`, `images`, `training` and `detection` implement the rest.
"""
