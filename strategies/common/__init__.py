"""Utilities that the server and its clients share."""
