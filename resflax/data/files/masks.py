"""Notices segmentation masks that lie among the images, where they would pass for examples of the class."""

import collections
import contextlib
import re
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from resflax.data.files.deep import Deep
from resflax.data.files.images import UnreadableError, opened
from resflax.data.files.layout import Listing
from resflax.errors import UserError

MARK = re.compile(r"(?i)[ _.-]?(mask|seg(mentation)?|gt|label|anno(tation)?)([ _-]\d+)?$|^(mask|seg|gt)[ _.-]")
SAMPLE = 12


def refuse_masks(root: Path, listing: Listing) -> None:
    """Refuse a class in which many files come in pairs of one name, and one of each pair is a few flat colours."""
    for files in (files for classes in listing.splits.values() for files in classes.values()):
        by_stem = collections.defaultdict(list)
        for path in files:
            by_stem[MARK.sub("", path.rpartition("/")[2].rpartition(".")[0])].append(path)
        pairs = [paths[:2] for paths in by_stem.values() if 2 <= len(paths) <= 3]
        if 5 * len(pairs) < len(files):
            continue
        sample = pairs[:: -(-len(pairs) // SAMPLE)]
        found = collections.defaultdict(list)
        for pair in sample:
            flat = [is_flat(str(root / path)) for path in pair]
            if flat[0] != flat[1]:
                mask, image = pair if flat[0] else pair[::-1]
                found[pattern_for(mask, image)].append(f"{mask} looks like the segmentation mask of {image}")
        for pattern, examples in found.items():
            if 2 * len(examples) > len(sample):
                raise UserError(
                    f"{root / examples[0]}, and would be taken for an example of its class."
                    f" Move the masks away, or leave them out with --config.data.exclude='{pattern}'."
                )


def is_flat(path: str) -> bool:
    """Return True if nearly every pixel is exactly like its neighbour, and a few colours cover the image."""
    with contextlib.suppress(UnreadableError), opened(path) as (image, _):
        if isinstance(image, Deep):
            pixels = image.values[..., 0]
        else:
            pixels = np.asarray(
                image.resize(np.minimum(image.size, 256).tolist(), Image.Resampling.NEAREST).convert("L")
            )
        commonest = np.sort(np.unique_counts(pixels).counts)[-8:]
        return bool(
            commonest.sum() >= 0.95 * pixels.size and np.sum(pixels[:, 1:] != pixels[:, :-1]) < 0.15 * pixels.size
        )
    return False


def pattern_for(mask: str, image: str) -> str:
    """Return a pattern that tells files like `mask` from files like `image`."""
    ours, theirs = PurePosixPath(mask), PurePosixPath(image)
    if mark := MARK.search(ours.stem):
        return f"*{mark[0]}*"
    folders = [name for name in ours.parts[:-1] if name not in theirs.parts]
    return f"*/{folders[0]}/*" if folders else f"*{ours.suffix}"
