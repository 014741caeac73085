"""The `run`, `plan` and `profile` commands, and what all commands share: help text and Typer settings."""
