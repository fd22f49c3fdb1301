"""`init_from`: a new run that starts from trained weights."""

import collections
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from resflax.config.loading import as_json, blocks_per_stage, changed, checked, flatten, nest
from resflax.config.settings import SETTINGS, with_defaults
from resflax.config.user_code import is_code, is_label, resolve, takes
from resflax.data.dataset import name_some
from resflax.data.shapes import Wanted
from resflax.errors import UserError
from resflax.models.build import SWITCHES
from resflax.models.pretrained.transfer import Start
from resflax.models.weights import weights_sha256
from resflax.runs.image_list import seen_by
from resflax.runs.location import Location
from resflax.runs.sources import read_source
from resflax.runtime import hosts


class Pretrained:
    """Weights to fine-tune, and what they ask of a run. Opening them imports nothing that they name."""

    def __init__(self, source: str) -> None:
        try:
            found = hosts.broadcast_from_host0(lambda: as_message(source))
        except UserError as error:
            raise type(error)(f"init_from: {error}") from error
        self.source, self.arrays, self.settings = source, found["arrays"], with_defaults(found["settings"])
        self.seen: list[int] = found["seen"]
        self.sha256, self.class_names = weights_sha256(self.arrays), found["class_names"]
        name, shape = self.settings["model.name"], tuple(found["image_shape"])
        if name == "vit" and found["is_published"]:  # DINOv2 ends its training at 518 pixels, and works well at 224.
            shape = (*(min(side, 224) for side in shape[:2]), shape[2])
        self.wanted = Wanted(
            trained_on=shape,
            is_flexible=name in ("convnext", "vit") or self.settings["model.stem"] != "cifar",
            multiple=(self.settings["model.patch_size"] or 16) if name == "vit" else 1,
        )

    def with_architecture(self, config: ConfigDict) -> ConfigDict:
        """Return `config` with the weights' architecture, which it may repeat, or give a block of its own."""
        flat, taken = flatten(config), {}
        for key in [key for key, setting in SETTINGS.items() if setting.architecture]:
            ours, theirs = as_json(flat[key]), as_json(self.settings[key])
            if is_code(theirs) and (ours == theirs or callable(flat[key]) or (is_label(theirs) and is_code(ours))):
                continue
            if key in ("model.block", "model.options") and self.has_new_block(config):
                continue
            if is_label(theirs):
                raise UserError(f"{self.source} was given the object {theirs}, which is not saved. Set {key} to it.")
            if is_code(theirs):
                raise UserError(f"{self.source} names code of its own. To import it, set {key}={theirs} yourself.")
            if ours not in (theirs, as_json(SETTINGS[key].default)):
                raise UserError(
                    f"{key} is {ours} in {config.name}, but {self.source} was trained with {self.settings[key]}."
                    " Leave the architecture to the weights, as --config=finetune does."
                )
            taken[key] = self.settings[key]
        return checked(changed(config, taken | (self._for_new_block(config) if self.has_new_block(config) else {})))

    def has_new_block(self, config: ConfigDict) -> bool:
        return is_code(config.model.block) and not is_code(self.settings["model.block"])

    def _for_new_block(self, config: ConfigDict) -> dict[str, Any]:
        """Return the settings that keep the weights' stages, and ask of the user's block only what it can receive."""
        block, theirs = resolve(config.model.block), nest(self.settings).model
        settings = {f"model.{name}": config.model[name] for name in SWITCHES if not takes(block, name)}
        if theirs.name == "resnet":
            settings |= {"model.blocks": blocks_per_stage(theirs), "model.depth": None}
        if theirs.block == "bottleneck" and takes(block, "bottleneck"):
            settings["model.options"] = {"bottleneck": True} | config.model.options
        return settings

    def start(self, config: ConfigDict, class_names: Sequence[str]) -> Start:
        columns = self._columns_of(class_names) if config.train.keep_head else None
        return Start(self.arrays, columns, is_partial=self.has_new_block(config))

    def _columns_of(self, class_names: Sequence[str]) -> list[int]:
        """Find each class among the head's: by its name, or by one of the names that ImageNet lists for it."""
        numbers = {name: [number] for number, name in enumerate(self.class_names)}
        others = collections.defaultdict(list)
        for number, listed in enumerate(self.class_names):
            for name in set(listed.casefold().split(", ")):
                others[name].append(number)
        found = [numbers.get(name) or others[name.casefold().replace("_", " ")] for name in class_names]
        if unknown := [name for name, each in zip(class_names, found, strict=True) if len(each) != 1]:
            known = f"It knows {name_some(self.class_names)}" if self.class_names else "It has no head"
            raise UserError(f"train.keep_head: {self.source} has no one match for {name_some(unknown)}. {known}.")
        return [number for (number,) in found]


def as_message(source: str) -> dict[str, Any]:
    """Read the weights in a form that the first process can send to the others."""
    arrays, settings, rule, names = read_source(source)
    described = {"image_shape": [*rule.shape], "is_published": bool(rule.resize), "class_names": [*names]}
    return {"arrays": arrays, "settings": settings, "seen": seen_by(Location.of(source)), **described}
