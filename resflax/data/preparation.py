"""The rule by which any image becomes a network's input. It is chosen once, from the training set, and saved."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

Shape = tuple[int, ...]
"""An image's height, width and channels."""
Range = list[list[float]]
"""The values that become 0, and those that become 255: one of each, or one of each for every channel."""

MODES = {1: "L", 3: "RGB"}
SMALLEST_DRAFT = 336
FITS = {
    "stretch": "Scale each side, to a height of {0} and a width of {1}",
    "pad": "Scale it to fit within a height of {0} and a width of {1}, and centre it on grey, as ImageOps.pad does",
    "crop": "Scale it to just cover a height of {0} and a width of {1}, and keep the centre, as ImageOps.fit does",
}
PADDING = 128


class Preparation(NamedTuple):
    shape: Shape
    fit: str = "stretch"
    """What happens to an image of other proportions: one of `FITS`, or `published`."""
    ranges: Mapping[str, Range | None] = {}
    """For `integer` and `float` images of more than 8 bits. None stands for each image's own range."""
    ground: int = 255
    """The grey that shows where an image is transparent."""
    version: int = 2
    """Version 1 leaves every file to Pillow, and scales a deep one by its own brightest pixel."""
    resize: Mapping[str, Any] | None = None
    """For the `published` fit: the size `to` scale to before cropping the centre, timm's crop `mode` and a `filter`."""

    @classmethod
    def of(cls, saved: Mapping[str, Any]) -> Self:
        """Read the rule from a run's record or a file's metadata. Up to 0.3.0, all runs shared one and saved none."""
        return cls(tuple(saved["image_shape"]), **(saved.get("preparation") or {"fit": "crop", "version": 1}))

    def saved(self) -> dict[str, Any]:
        """Return the entries that `of` reads."""
        rule = {name: value for name, value in self._asdict().items() if value is not None}
        return {"image_shape": [*rule.pop("shape")], "preparation": rule}

    @property
    def draft_side(self) -> int:
        """The least side for a JPEG's fast decoding, at a half, a quarter or an eighth of its size."""
        if self.resize:  # A published model's authors decoded all of it.
            return 2**16
        return max(SMALLEST_DRAFT, 3 * max(self.shape[:2]) // 2)

    def metadata(self) -> dict[str, str]:
        """Describe how a program must prepare an image, for an exported file."""
        deep = " Map a deeper image to 0 to 255 by the `ranges` in `preparation`." if self.ranges else ""
        # A program that knows only the centre crop reads `jpeg_draft`, and must fail on a file with another rule.
        is_plain_crop = self.fit == "crop" and not self.ranges and self.ground == 255
        return {name: json.dumps(value) for name, value in self.saved().items()} | {
            "resize": (
                f"Turn the image upright by its EXIF tag, in sRGB and on grey {self.ground} where it is transparent."
                f"{deep} {self._fit_in_words()}."
                " Pass NHWC bytes: the network normalises them."
            ),
            "mode": MODES.get(self.shape[-1], ""),
            **dict.fromkeys(["draft_side", "jpeg_draft"] if is_plain_crop else ["draft_side"], str(self.draft_side)),
        }

    def _fit_in_words(self) -> str:
        if not self.resize:
            return f"{FITS[self.fit].format(*self.shape)}, with Pillow's antialiased bicubic filter"
        verb = "to just cover" if self.resize["mode"] == "center" else "to"
        return (
            f"Scale it {verb} a height of {self.resize['to'][0]} and a width of {self.resize['to'][1]}, with Pillow's"
            f" antialiased {self.resize['filter']} filter, and keep the central {self.shape[0]} by {self.shape[1]}"
        )
