"""Maps 16-bit and floating-point values onto bytes, by one range for a whole set."""

import enum
from collections.abc import Sequence
from functools import reduce

import numpy as np

from resflax.data.preparation import Preparation, Range

WHITES = (1, 255, 1023, 4095, 16383, 65535)
"""Where the values fill most of the way from zero to one of these, that is the range."""
NO_DATA = (-9999, -32768)
"""Maps mark their gaps with these, and often do not say so."""
FEW_LEVELS, MANY_LEVELS = 4, 16


class Loss(enum.IntEnum):
    """What the mapping did to an image."""

    NONE = 0
    NOISE = 1
    """It came out flat, and was only noise within the range, as a dark frame is."""
    DETAIL = 2


def kind_of(values: np.ndarray) -> str:
    return "float" if values.dtype.kind == "f" else "integer"


def measured(values: np.ndarray) -> np.ndarray:
    """Mark the values that are measurements, and not gaps."""
    return (np.abs(values, dtype=np.float64) < 1e30) & ~np.isin(values, NO_DATA)


def extremes(values: np.ndarray) -> np.ndarray:
    """Return each channel's lowest and highest value in an HWC image, but for a few hot or dead pixels at each end.

    A spot that covers 2x2 pixels, such as a star or a cell, counts however rare it is.
    """
    found = np.full((2, values.shape[-1]), np.nan)
    for channel, plane in enumerate(np.moveaxis(values, -1, 0)):
        is_measured = measured(plane)
        if len(known := plane[is_measured]):
            few = min(max(3, len(known) // 2000), len(known) // 50)
            low, high = np.partition(known, (few, -1 - few))[[few, -1 - few]]
            plane = np.where(is_measured, plane, low)
            corners = plane[1:, 1:], plane[1:, :-1], plane[:-1, 1:], plane[:-1, :-1]
            found[:, channel] = (
                reduce(np.maximum, corners).min(initial=low),
                reduce(np.minimum, corners).max(initial=high),
            )
    return found


def choose_range(each: Sequence[np.ndarray], kind: str) -> Range:
    """Choose a range that covers the `extremes` of a set's images, but for any image that lies far from the rest."""
    ends = []
    for lows, highs in np.transpose(each, (2, 1, 0)):
        lows, highs = (x[~np.isnan(x)] if not np.isnan(x).all() else np.zeros(1) for x in (lows, highs))
        low, high = np.quantile(lows, 0.1, method="nearest"), np.quantile(highs, 0.9, method="nearest")
        reach = 3 * (high - low) or np.inf
        ends.append((lows[lows >= low - reach].min(), highs[highs <= high + reach].max()))
    low, high = np.transpose(ends)
    # Red, green and blue share a range, to keep their colours. Bands may be in different units.
    if len(low) == 1 or (len(low) == 3 and (high - low).min() >= (high.max() - low.min()) / 8):
        return [[end] for end in rounded_out(low.min(), high.max(), kind)]
    return np.transpose([rounded_out(*pair, kind) for pair in ends]).tolist()


def rounded_out(low: float, high: float, kind: str) -> tuple[float, float]:
    white = next((white for white in WHITES[kind == "integer" :] if high <= 1.05 * white), 0)
    if white and low >= -0.1 * white and (high - low >= white / 2 or high == low):
        return 0.0, float(white)
    return float(low), float(high if high > low else low + 1)


def range_for(values: np.ndarray, rule: Preparation) -> Range:
    """Return the set's range. A kind of image that the set did not have takes it if it fits, or else a viewer's."""
    if kind_of(values) in rule.ranges:
        return rule.ranges[kind_of(values)] or choose_range([extremes(values)], kind_of(values))
    least, most = np.nan_to_num(extremes(values))
    for low, high in (np.array(ends) for ends in rule.ranges.values() if ends and len(ends[0]) in (1, len(most))):
        span = high - low
        if ((low - span < least) & (most < high + span)).all() and (most - least > span / MANY_LEVELS).any():
            return [low.tolist(), high.tolist()]
    top = 65535 if values.dtype == np.uint16 else most.max()
    return [[0], [1 if kind_of(values) == "float" and top < 2 else 255 if top < 272 else max(top, 65535)]]


def to_levels(values: np.ndarray, rule: Preparation) -> np.ndarray:
    """Map an HWC image so that its range runs from 0 to 255, with its gaps black. Nothing is rounded or clipped."""
    low, high = np.array(range_for(values, rule), np.result_type(values, np.float32))
    if len(low) not in (1, values.shape[-1]):
        raise ValueError(f"it has {values.shape[-1]} channels, and the model takes {len(low)}")
    return (np.where(measured(values), values, low) - low) * (255 / (high - low))


def to_bytes(values: np.ndarray, rule: Preparation) -> tuple[np.ndarray, Loss]:
    """Map an HWC image onto 0 to 255, with its gaps black."""
    if values.dtype == np.uint8:
        return values, Loss.NONE
    levels = to_levels(values, rule)
    pixels = np.rint(levels.clip(0, 255)).astype(np.uint8)
    # With no range from training, 12 bits in a 16-bit file would pass for a dark picture.
    too_few = FEW_LEVELS if kind_of(values) in rule.ranges else MANY_LEVELS
    if np.diff(extremes(pixels), axis=0).max() > too_few or len(np.unique(levels)) < MANY_LEVELS:
        return pixels, Loss.NONE
    (low, high), (least, most) = np.array(range_for(values, rule)), np.nan_to_num(extremes(values))
    margin = (high - low) / 50
    is_within = (least >= np.minimum(low, 0) - margin).all() and (most <= high + margin).all()
    is_dark = len(np.unique(values)) < 4 * MANY_LEVELS or kind_of(values) in rule.ranges
    return pixels, Loss.NOISE if is_within and is_dark and not has_shapes(levels) else Loss.DETAIL


def has_shapes(levels: np.ndarray) -> bool:
    """Return True if neighbouring pixels go together, as they do in a picture and not in noise."""
    centred = levels - levels.mean(axis=(0, 1))
    return bool(np.sum(centred[1:, 1:] * centred[:-1, :-1]) > 0.3 * np.sum(centred**2))
