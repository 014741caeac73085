_target_: learning.partitions.Shards
shards_per_device: 2
