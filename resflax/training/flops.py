"""Counts a run's arithmetic, by the rule in docs/recipes.md."""

from resflax.data.augment import scaled_shape
from resflax.models.anatomy import Layer, list_layers
from resflax.models.weights import by_name
from resflax.training.initialize import shapes_without_metrics
from resflax.training.phases import Phase, phase_of
from resflax.training.task import Task, per_task


def count_flops(task: Task, epochs: int, test_passes: int) -> int:
    """Count the first `epochs` of training, and so many forward passes over test images."""
    training = sum(task.examples_in(epoch) * per_example(task, phase_of(task.config, epoch)) for epoch in range(epochs))
    return training + test_passes * sum(layer.flops for layer in task.layers)


@per_task
def per_example(task: Task, phase: Phase) -> int:
    """Count each layer once for its output, once for its weights' gradient and once for its input's.

    A frozen layer has no gradient of its weights. Its input needs none if every layer before it is frozen.
    """
    names = by_name(shapes_without_metrics(task).params)
    training = {name.rpartition(".")[0] for name in names.keys() - task.during(phase).frozen(names)}
    total, reached = 0, False
    for place, layer in enumerate(layers_at(task, phase.scale)):
        trains = layer.name in training or (reached and not layer.parameters)
        # A module is listed after those within it, but may use its own weights before them.
        reached |= (place == 0 and trains) or any(layer.name.startswith(f"{name}.") for name in training)
        total += layer.flops * (1 + trains + reached)
        reached |= trains
    return total


@per_task
def layers_at(task: Task, scale: float) -> list[Layer]:
    shape, classes = scaled_shape(task.data.image_shape, scale), len(task.data.class_names)
    return task.layers if scale == 1 else list_layers(task.network, shape, classes)
