"""The continuous schedule, in which a UAV keeps scanning while it receives, trains and uploads.

`flights` builds the flight paths, `timeline` computes the rounds' times along them, and `evaluation` evaluates a plan.
`planner` searches for a plan: `estimates` (with `mean_link`) gives the starting points of `evolutionary_search`.
"""
