"""`fedsense doctor`: checks whether this host can run a node.

It imports only the standard library, since the dependencies may be missing or broken. It must load on Python 3.10.
"""
