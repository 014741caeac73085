"""Composition and validation of configs: from Hydra overrides to a typed run config."""
