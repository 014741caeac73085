_target_: learning.models.conv1d  # for samples of shape (channels, time)
width: 32
