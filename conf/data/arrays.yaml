_target_: learning.arrays.arrays
root: ???              # a .npz file or a text table
test: null             # another, of test samples; null sets a fifth of each class aside
label: null            # a table's label column, by name or index from 0; null is one named like a label, or the only candidate
header: null           # whether a table has one; null detects it
drop: null             # columns to leave out, by name or index, beside the identifiers
keep: null             # columns that are features although they look like identifiers
missing: null          # drop or fill; null refuses missing values
missing_markers: null  # further values that mean "missing", such as [-200]
decimal: null          # point or comma; null detects it
max_classes: null      # accepts this many integer labels even if they look like a regression target
shape: null            # such as [1, 28, 28], to reshape each row
layout: null           # image, height_width_channels, channels_time or time_channels; null detects it
rescale: true          # images to [0, 1]; columns and channels to mean 0 and variance 1
pixel_range: null      # the values of 16-bit or float images that become 0 and 1; null finds them
