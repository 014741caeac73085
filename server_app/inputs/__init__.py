"""Content fingerprints of the files and user modules that a run, a plan or a profile reads."""
