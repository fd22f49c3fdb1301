"""What a user should be told about a folder of images before trusting a score on it."""

import collections
import itertools
from collections.abc import Sequence
from pathlib import Path

from resflax.data.dataset import Dataset, list_some
from resflax.data.files.listing import Listing
from resflax.data.files.stored import Stored


def notes_on_listing(root: Path, listing: Listing) -> list[str]:
    spellings = collections.defaultdict(list)
    for name in listing.splits.get("train", ()):
        spellings[name.strip().casefold()].append(repr(name))
    found = {
        f"Left out of {root}, as not images or in no class folder": listing.left_out,
        "These folders hold no images, and so are not classes": listing.empty,
        "These count as different classes": [" and ".join(names) for names in spellings.values() if len(names) > 1],
    }
    return [f"{heading}: {list_some(items)}." for heading, items in found.items() if items]


def notes_on_copies(data: Dataset, seen_before: Sequence[int]) -> list[str]:
    """Describe the duplicate images. `seen_before` has the digests of those that trained the starting weights."""
    files = {
        name: list(zip(images.digests.tolist(), images.paths, labels.tolist(), strict=True))
        for name, (images, labels) in data.splits().items()
        if isinstance(images, Stored)
    }
    notes, earlier = [], set(seen_before)
    for first, second in itertools.combinations(files, 2):
        originals = {digest: path for digest, path, _ in files[first]}
        if pairs := [f"{path} is {originals[digest]}" for digest, path, _ in files[second] if digest in originals]:
            count = f"{len(pairs):,} of the {second} images"
            notes += [f"The {first} set also holds {count}, which flatters the score: {list_some(pairs)}."]
    if seen := [path for digest, path, _ in files.get("test", ()) if digest in earlier]:
        count = f"{len(seen):,} of the test images"
        notes += [f"The run in init_from has seen {count}, which flatters the score: {list_some(seen)}."]
    every = [*itertools.chain(*files.values())]
    one = {digest: (path, label) for digest, path, label in every}
    if pairs := [f"{path} is {one[digest][0]}" for digest, path, label in every if label != one[digest][1]]:
        notes += [f"Some images are in two classes: {list_some(pairs)}."]
    return notes
