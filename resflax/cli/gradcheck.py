"""`resflax gradcheck`: compares a model's hand-derived gradients with `jax.grad`'s."""

from ml_collections import ConfigDict

from resflax import hardware
from resflax.data.dataset import list_some
from resflax.data.sources import shape_and_classes
from resflax.errors import GradientMismatchError
from resflax.ops.checks.compare import TOLERANCE
from resflax.runs.finetuning import Pretrained
from resflax.training.gradcheck import check_real_step, gradcheck


def main(config: ConfigDict) -> None:
    hardware.prepare_process()
    wanted = None
    if config.init_from:
        pretrained = Pretrained(config.init_from)
        config, wanted = pretrained.with_architecture(config), pretrained.wanted
    shape, classes = shape_and_classes(config.data, wanted)
    comparison, unproven = gradcheck(config, shape, classes)
    print(f"Relative error against jax.grad in float64, for gradients=manual and gradients=auto:\n\n{comparison}\n")
    for op, layers in unproven.items():
        more = f" and {len(layers) - 3} more" if len(layers) > 3 else ""
        print(f"No hand-derived rule was checked for `{op}` in {', '.join(layers[:3])}{more}.")
    if config.train.objective:
        print("That covers the model and its loss, and not what train.objective adds to them.")
    comparison.require_match()
    coverage = "" if unproven else " Every op has a hand-derived rule."
    print(f"All {len(comparison.shapes)} gradients agree within {TOLERANCE}.{coverage}")
    precision, wrong = check_real_step(config, shape, classes)
    if wrong:
        raise GradientMismatchError(
            f"The step that trains, in {precision}, differs from autodiff's in {list_some(wrong)}."
        )
    print(f"The step that trains, in {precision} at batch {config.train.batch_size}, agrees with autodiff's too.")
