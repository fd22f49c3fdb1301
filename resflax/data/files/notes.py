"""What a user should be told about a folder of images before trusting a score on it."""

import collections
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from resflax.data.dataset import Dataset, Split, list_some
from resflax.data.files.deep import frames_in, is_tiff
from resflax.data.files.layout import Listing
from resflax.data.files.stored import BLANK, FLATTENED, Files, Stored
from resflax.data.preparation import Preparation
from resflax.errors import UserError


def notes_on_listing(listing: Listing) -> list[str]:
    spellings = collections.defaultdict(list)
    for name in listing.splits.get("train", ()):
        spellings[name.strip().casefold()].append(repr(name))
    alike = [" and ".join(names) for names in spellings.values() if len(names) > 1]
    return [*listing.notes, *[f"These count as different classes: {list_some(alike)}."] * bool(alike)]


def notes_on_stacks(root: Path, paths: Sequence[str]) -> list[str]:
    """Say so if the first file, which stands for the rest, is a stack of slices or times."""
    with (root / paths[0]).open("rb") as file:
        frames = frames_in(str(root / paths[0])) if is_tiff(file.read(4)) else 1
    note = f"{paths[0]} has {frames} slices or times, and only the first of each file is read."
    return [f"{note} To use them all, save them as channels."] if frames > 1 else []


def notes_on_preparation(rule: Preparation) -> list[str]:
    notes = (
        [] if rule.ground == 255 else [f"Transparency shows as grey {rule.ground}, since white would hide too much."]
    )
    for kind, ends in rule.ranges.items():
        if ends:
            images = "Deep images" if all(other == ends for other in rule.ranges.values()) else f"Deep {kind} images"
            by_channel = " Each channel has its own part of that." if len(ends[0]) > 1 else ""
            notes.append(f"{images} go from black at {min(ends[0]):.6g} to white at {max(ends[1]):.6g}.{by_channel}")
    return [*dict.fromkeys(notes)]


def notes_on_flattening(root: Path, split: Split, names: tuple[str, ...], rule: Preparation) -> list[str]:
    """Name the images whose detail was lost in bringing them to 8 bits, and refuse a set that has many."""
    images, labels = split
    assert isinstance(images, Stored)
    is_lost, is_flat = (images.traits & traits > 0 for traits in (FLATTENED, FLATTENED | BLANK))
    lost, counts = (np.bincount(labels, weights, len(names)) for weights in (is_lost, None))
    if (lost > np.maximum(counts / 2, 1)).any() or is_lost.mean() > 0.2 or is_flat.mean() > 0.9:
        raise UserError(
            f"Bringing {root} to 8 bits flattens {is_flat.sum():,} of its images, such as"
            f" {images.paths[is_lost if is_lost.any() else is_flat][0]}, because their values use almost none of the"
            f" range. {' '.join(notes_on_preparation(rule))} To train on them, set data.range=LOW,HIGH to the values"
            " that matter, or data.range=each to scale each image by itself."
        )
    lost_paths = images.paths[is_lost].tolist()
    return [f"These lose their detail in the set's range: {list_some(lost_paths)}."] if lost_paths else []


def notes_on_copies(data: Dataset, seen_before: Sequence[int]) -> list[str]:
    """Describe the duplicate images. `seen_before` has the digests of those that trained the starting weights."""
    files = {
        name: list(zip(images.digests.tolist(), images.paths, labels.tolist(), strict=True))
        for name, (images, labels) in data.splits().items()
        if isinstance(images, Files)
    }
    stored = {name: images for name, (images, _) in data.splits().items() if isinstance(images, Files)}
    notes, earlier = [], set(seen_before)
    for first, second in itertools.combinations(files, 2):
        if pairs := related(stored[first], stored[second]):
            count = f"{len(pairs):,} of the {second} images have a copy, a near copy or their subject"
            notes += [f"{count} in the {first} set, which flatters the score: {list_some(pairs, most=3)}."]
    if seen := [path for digest, path, _ in files.get("test", ()) if digest in earlier]:
        count = f"{len(seen):,} of the test images"
        notes += [f"The run in init_from has seen {count}, which flatters the score: {list_some(seen)}."]
    every = [*itertools.chain(*files.values())]
    one = {digest: (path, label) for digest, path, label in every}
    if pairs := [f"{path} is {one[digest][0]}" for digest, path, label in every if label != one[digest][1]]:
        notes += [f"Some images are in two classes: {list_some(pairs)}."]
    return notes


def related(first: Files, second: Files) -> list[str]:
    """Pair each image of `second` with a copy of it in `first`, or else with one of its group."""
    copies, kin = (dict(zip(keys.tolist(), first.paths, strict=True)) for keys in (first.digests, first.groups))
    return [
        f"{path} is {copies[digest]}" if digest in copies else f"{path} goes with {kin[group]}"
        for path, digest, group in zip(second.paths, second.digests.tolist(), second.groups.tolist(), strict=True)
        if group in kin
    ]
