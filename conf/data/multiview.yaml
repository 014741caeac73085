_target_: learning.multiview.multiview
root: ???          # a directory of aligned tables, one for each modality
features: 16       # of the shared space
calibration: 0.25  # the fraction of training rows on which the encoders are fitted
encoders: null     # or your own: for each table's name, a _target_ that builds a function from rows to rows
# As for data=arrays:
label: null
header: null
drop: null
keep: null
missing: null
missing_markers: null
decimal: null
max_classes: null
