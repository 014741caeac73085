"""The radio link between the server and a UAV.

The spectral efficiency at a distance r is log₂(1 + γ/r^α) bit/s/Hz, where γ is the SNR at 1 m and α is the path loss
exponent. The model is line of sight: it leaves out fading, shadowing, interference and antenna patterns.
"""

import math

import numpy as np

from uav.geometry.paths import Array, ArrayOrFloat, compute_leg_lengths_m
from uav.mission import Radio

MIN_SNR_DB = -20  # assumed: about the weakest signal that spread-spectrum radios still decode
MIN_PAD_DISTANCE_M = 10  # assumed: between the antennas of the server and of a UAV on its pad

_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = np.polynomial.legendre.leggauss(48)


def compute_mean_efficiency(
    snr_db: float, path_loss_exponent: float, altitude_m: ArrayOrFloat, distance_m: ArrayOrFloat
) -> Array:
    """Return the mean spectral efficiency, in bit/s/Hz, of a straight level flight to or from above the server.

    This is I/d in (1) and J/d in (8): (1/d)·∫₀^d log₂(1 + γ/(h² + x²)^(α/2)) dx.

    Args:
        snr_db: γ, the SNR at 1 m.
        path_loss_exponent: α.
        altitude_m: h.
        distance_m: d, the horizontal length of the flight.
    """
    # With x = h·sinh(t) the integrand is smooth at every scale, and Gauss–Legendre is exact to about ten digits.
    relative_distance = np.maximum(distance_m / np.asarray(altitude_m), 1e-12)
    max_t = np.arcsinh(relative_distance)
    cosh_t = np.cosh(max_t[..., None] * (_QUADRATURE_NODES + 1) / 2)
    snr = 10 ** (snr_db / 10) / (np.asarray(altitude_m)[..., None] * cosh_t) ** path_loss_exponent
    return np.asarray((np.log1p(snr) * cosh_t) @ _QUADRATURE_WEIGHTS * max_t / (2 * math.log(2) * relative_distance))


def compute_path_efficiency(snr_db: float, path_loss_exponent: float, altitude_m: Array, path_m: Array) -> Array:
    """Return the mean spectral efficiency, in bit/s/Hz, along `path_m` [point, (x, y)] at each of `altitude_m`.

    The flight is level and at constant speed.
    """
    if len(path_m) == 1:
        slant_range_m = np.hypot(altitude_m, np.hypot(*path_m[0]))
        return compute_mean_efficiency(snr_db, path_loss_exponent, slant_range_m, 0.0)

    # A leg whose line passes the server at a distance is equivalent to a higher leg directly over the server.
    # Positions along a leg are measured from the point of its line that is closest to the server.
    lengths_m = compute_leg_lengths_m(path_m)
    start_m = (path_m[:-1] * np.diff(path_m, axis=0)).sum(1) / lengths_m
    squared_offset_m2 = np.maximum((path_m[:-1] ** 2).sum(1) - start_m**2, 0)
    equivalent_altitude_m = np.sqrt(altitude_m[:, None] ** 2 + squared_offset_m2)

    def integrate_to(position_m: Array) -> Array:
        efficiency = compute_mean_efficiency(snr_db, path_loss_exponent, equivalent_altitude_m, np.abs(position_m))
        return np.asarray(position_m * efficiency)

    leg_integrals = integrate_to(start_m + lengths_m) - integrate_to(start_m)
    return np.asarray(leg_integrals.sum(1) / lengths_m.sum())


def compute_efficiencies(radio: Radio, squared_distance_m2: Array) -> tuple[Array, Array]:
    """Return the downlink and uplink spectral efficiency, log₂(1 + γ/r^α) in bit/s/Hz, with r at least 1 m."""
    gain = np.maximum(squared_distance_m2, 1) ** (-radio.path_loss_exponent / 2)
    downlink = np.log1p(10 ** (radio.downlink_snr_db / 10) * gain) / math.log(2)
    uplink = np.log1p(10 ** (radio.uplink_snr_db / 10) * gain) / math.log(2)
    return downlink, uplink


def describe_range_excess(radio: Radio, distance_m: float) -> str | None:
    """Return the predicate of an error message if `distance_m` exceeds the radio's range, and otherwise None.

    The range is `radio.range_m`, or else the distance at which the weaker direction falls to `MIN_SNR_DB`.
    """
    if radio.range_m:
        range_m = radio.range_m
        source = "radio.range_m"
    else:
        margin_db = min(radio.downlink_snr_db, radio.uplink_snr_db) - MIN_SNR_DB
        range_m = 10 ** (margin_db / (10 * radio.path_loss_exponent))
        source = f"where its SNR is {MIN_SNR_DB} dB; set radio.range_m to override it"
    if distance_m > range_m:
        return (
            f"is out of radio range: it reaches {distance_m:,.0f} m from the server, "
            f"and the radio {range_m:,.0f} m ({source})"
        )
    return None
