_target_: learning.partitions.Dirichlet
concentration: 0.3
