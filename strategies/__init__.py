"""The Flower Strategies, and the code that the server shares with its clients.

Clients import only `errors`, `common`, `protocol` and `workloads`. The Strategies and `coordination` run on the server.
"""
