"""Chooses a folder's `Preparation`, from a sample of its training images."""

import collections
import contextlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from resflax.data.files.deep import Deep, is_tiff
from resflax.data.files.images import UnreadableError, opened, size_of_opened
from resflax.data.files.layout import Classes
from resflax.data.files.store import VERSION, stamp
from resflax.data.files.viewing import GROUNDS, hidden_shares
from resflax.data.levels import choose_range, extremes, kind_of, to_bytes
from resflax.data.preparation import Preparation
from resflax.data.shapes import DEFAULT_SIZE, Wanted, in_proportion
from resflax.runtime.cache import remembered
from resflax.runtime.threads import CORES, ahead

SAMPLE = 200
LARGEST_KEPT = 128
"""Images that share a size up to this are not resized."""


def choose_preparation(root: Path, classes: Classes, wanted: Wanted) -> Preparation:
    each = -(-SAMPLE // len(classes))  # From every class alike, since a rare one may have its own range.
    paths = [f"{root}/{path}" for files in classes.values() for path in files[:: -(-len(files) // each)]]
    key = ["survey", VERSION, [(path, stamp(path)) for path in paths]]
    found = remembered(key, lambda: [*filter(None, ahead(describe, paths, CORES))])
    found = found or [{"size": [DEFAULT_SIZE] * 2, "channels": 3}]  # Decoding will name the files.

    channels = collections.Counter(image["channels"] for image in found).most_common(1)[0][0]
    sizes = np.array([image["size"] for image in found])
    commonest, count = collections.Counter(map(tuple, sizes.tolist())).most_common(1)[0]
    # The mean of the middle half, so that an even mix of upright and level pictures gives a square.
    slopes = np.sort(np.log(sizes[:, 1] / sizes[:, 0]))[len(sizes) // 4 : len(sizes) - len(sizes) // 4]
    aspect, side = float(np.exp(slopes.mean())), int(np.median(sizes.min(axis=1)))
    if 2 * count > len(found) and max(commonest) <= LARGEST_KEPT:
        rule = wanted.preparation((*commonest, channels))
    else:
        own = round(side / min(aspect, 1)), round(side * max(aspect, 1)), channels
        rule = wanted.preparation(own, otherwise=(*in_proportion(DEFAULT_SIZE, aspect), channels))
    return rule._replace(ranges=choose_ranges(found, channels, wanted), ground=choose_ground(found))


def describe(path: str) -> dict[str, Any] | None:
    """Return an image's size and channels and, where they matter, its extremes and what each ground would hide."""
    with contextlib.suppress(UnreadableError), opened(path) as (image, file):
        found: dict[str, Any] = {"size": size_of_opened(image), "channels": 3}
        if isinstance(image, Deep):
            # Real transparency is mostly all or nothing. In a TIFF file, any other "alpha" is one more band.
            file.seek(0)
            is_band = is_tiff(file.read(4)) and np.isin(image.values[..., -1], (0, image.opaque)).mean() < 0.3
            values, alpha = image.split(image.values.shape[-1] if is_band else 0)
            found["channels"] = 3 if values.shape[-1] == 1 else values.shape[-1]
            if values.dtype != np.uint8:
                found |= {"kind": kind_of(values), "extremes": extremes(values).tolist()}
            if alpha is None:
                return found
            pixels = to_bytes(values, Preparation(values.shape, ranges={kind_of(values): None}))[0]
            image = Image.fromarray(np.concatenate([pixels, alpha], -1))
        return found | {"hidden": hidden_shares(image.convert("RGBA"))} if image.has_transparency_data else found
    return None


def choose_ranges(found: list[dict[str, Any]], channels: int, wanted: Wanted) -> dict[str, Any]:
    if wanted.range:
        return dict.fromkeys(("float", "integer"), None if wanted.range == "each" else [[end] for end in wanted.range])
    by_kind = collections.defaultdict(list)
    for image in found:
        if "kind" in image and image["channels"] == channels:
            by_kind[image["kind"]].append(np.broadcast_to(image["extremes"], (2, channels)))
    return {kind: choose_range(each, kind) for kind, each in sorted(by_kind.items())}


def choose_ground(found: list[dict[str, Any]]) -> int:
    """Return white, unless it would hide much of what is drawn in many of the images and another ground would not."""
    shares = np.array([image["hidden"] for image in found if image.get("hidden")]).reshape(-1, len(GROUNDS))
    spoilt = (shares > 0.5).sum(axis=0)
    return GROUNDS[0 if spoilt[0] <= len(found) / 20 else spoilt.argmin()]
