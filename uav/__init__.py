"""Mission planning for camera drones that train a detector together.

`planning.plan_mission` turns a `mission.Mission` into a `plan.Plan` with a planner from `exact`, `ao` or `baselines`.
`evaluation.evaluate` computes the times, energy and constraint slack of any plan.

Equation numbers are those of "Joint Trajectory, Sensing, and Computation Co-Design for UAV-Assisted Federated Edge
Vision" by K. Liu, Y. Che, S. Luo and J. Tang. (P1) is its optimisation problem.
"""
