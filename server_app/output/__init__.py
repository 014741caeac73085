"""The output directory of a run, a plan or a profile, and the files in it."""
