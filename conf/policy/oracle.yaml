_target_: sensing.baselines.OraclePolicy
