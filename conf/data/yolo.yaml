_target_: learning.detection.yolo_data.yolo
root: ???     # a data.yaml or obj.data, or the directory that holds it
gsd_cm: 0.83  # assumed: the ground that a pixel of its images covers
