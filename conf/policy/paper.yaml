_target_: sensing.paper.PaperPolicy
# The paper gives none of these. Ours were chosen on validation data: see docs/results.md.
floor_weight: 1.0         # ω_L; it must be above 0, or the best power would be 0 W
variance_weight: 1.0      # ω_C
energy_weight: 0.001      # ω_E
sensitivity: 1.0          # β, in κ̃ = β·tr(Σ)
population_variance: 3000 # σ²_pop
