# For detection: each site or recording goes to one UAV. With neither a table nor a pattern, a site is a directory.
_target_: learning.detection.sites.BySite
table: null    # a CSV file with the column `image` and the one named next
column: site
pattern: null  # a regular expression whose match in a file name is the site
