"""The server-side components of a round: node discovery, message dispatch, validation and compression."""
