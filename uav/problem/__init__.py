"""The optimisation problem (P1): its constraints, its convergence bound and the causes of infeasibility."""
