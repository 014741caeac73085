"""Local training, evaluation and gradient statistics with torch."""
