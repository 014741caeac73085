"""Object detection with Ultralytics' model, loss, augmentation and metrics, but not its Trainer or its file handling.

Importing this package imports Ultralytics with its network access turned off.
"""

import os

import torch  # noqa: F401  (before Ultralytics, whose OMP_NUM_THREADS=1 would limit torch to one thread)


def _import_ultralytics_offline() -> None:
    # Ultralytics reads the first two variables at import. Without them it resolves host names, reports crashes and
    # installs packages. It sets the third. Only these are restored, since another thread may be changing others.
    previous_values = {name: os.environ.get(name) for name in ("YOLO_OFFLINE", "YOLO_AUTOINSTALL", "OMP_NUM_THREADS")}
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    try:
        import ultralytics  # noqa: F401
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


_import_ultralytics_offline()
