"""The data and models that the server and every node build identically from one setup."""
