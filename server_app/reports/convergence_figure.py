"""The figure of a run's theory.json."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sensing.types import Array

_FLOOR_LABELS = {
    "sensing": "sensing (16)",
    "hardware": "minimum, by Corollary 1",
    "local": "local steps (17)",
    "drift": "drift (19)",
}


def draw_convergence_figure(analysis: Mapping[str, Any]) -> Figure:
    """Plot the error floors, and the measured gradient norm with its bound, from the content of theory.json."""
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    floor_axes, norm_axes = figure.subplots(1, 2)
    for key, label in _FLOOR_LABELS.items():
        floor = _mask_non_positive(analysis["floors"][key])
        line_style = ":" if key == "hardware" else "-"
        floor_axes.plot(np.arange(len(floor)) + 1, floor, line_style, label=label)
    norms = analysis["gradient_norm"]
    norm_axes.plot(norms["rounds"], _mask_non_positive(norms["values"]), "o-", label="measured, where above 0")
    norm_axes.axhline(analysis["bound"]["total"], color="black", linestyle="--", label="Theorem 1, on the mean")
    for axes, title in ((floor_axes, "The floors"), (norm_axes, "Squared gradient norm")):
        axes.set(title=title, xlabel="round", yscale="log")
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)
    return figure


def _mask_non_positive(values: list[float]) -> Array:
    """Replace the values that a logarithmic axis cannot show by NaN."""
    return np.where(np.array(values) > 0, values, np.nan)
