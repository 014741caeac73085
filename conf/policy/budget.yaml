_target_: sensing.budget.BudgetPolicy
energy_j: 400        # for the whole fleet and run
battery_j: null      # for each device: one number, a list by device, or a map by group
deadline_s: null     # the longest that a device may sense in a round
alignment: measured  # or trace, which treats all noise as isotropic and so selects sensors by tr(Σ)
