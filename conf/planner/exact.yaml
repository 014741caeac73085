_target_: uav.exact.ExactPlanner
