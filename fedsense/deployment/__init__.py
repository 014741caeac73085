"""`fedsense fleet`: provisions a directory for each machine, runs the server and the nodes, and submits runs.

Only `submission` imports torch, so the process that supervises a SuperNode uses little memory.
"""
