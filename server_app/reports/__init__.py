"""HTML reports and terminal output of runs, plans and profiles."""
