_target_: learning.models.lenet5  # +model.standardise=false feeds it the sensed pixels as they are
