"""The messages that the server and its nodes exchange."""
