"""The parts of a run that differ between the two papers: its Strategy, evaluation, result columns and report."""
