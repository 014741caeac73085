"""Decoding of image files, and scaling of 16-bit and float pixels."""
