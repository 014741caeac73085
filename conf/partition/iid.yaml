_target_: learning.partitions.Iid
