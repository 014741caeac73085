_target_: learning.image_folders.image_folders
root: ???  # holds a directory for each class, or train and test directories that do
size_px: 32
