"""The algorithms behind the planners.

The exact planner runs `probability_search`. For each sensing probability, that tabulates `scan_candidates` as
`flight_options` and passes them to `round_search`, which solves a `knapsack` problem for each number of rounds.
`ao_blocks` and `ao_sensing` are the subproblems of the paper's Algorithm 1.
"""
