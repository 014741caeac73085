"""The reproduction targets that train classifiers on sensed samples."""
