"""The form that the state has on a GPU from one step to the next. Packing only moves numbers, so it changes none.

Left as they are, each layer's arrays would cost several kernels a step that do almost nothing: to turn filters to
cuDNN's order and back, to cast them, to update them, to measure their gradient and to count. Packed, filters stay in
cuDNN's order, small arrays share a vector, and so do all the parameters if the optimiser cannot tell.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from resflax.training.initialize import state_shapes
from resflax.training.optimizers import is_elementwise
from resflax.training.state import TrainState
from resflax.training.task import Task, per_task

TO_CUDNN, FROM_CUDNN = (3, 0, 1, 2), (1, 2, 3, 0)
"""From HWIO to OHWI, and back."""
SMALL = 2**12
"""The state's arrays share a vector up to this size. That costs a copy, since a shared vector is written afresh."""
SMALL_PARAMETER = 2**20
"""Parameters train as one vector up to this size. Gathering a larger gradient takes longer than two more launches."""


class Packed(NamedTuple):
    """The leaves of a tree, with the small ones joined."""

    small: dict[str, jax.Array]
    """A vector for each type of number and count of axes."""
    large: list[jax.Array]


def pack(task: Task, state: TrainState) -> Packed:
    return transposed(pack_tree(pack_params(task, state), SMALL), TO_CUDNN)


def unpack(task: Task, packed: Packed) -> TrainState:
    return unpack_params(task, unpack_tree(packed_shapes(task), transposed(packed, FROM_CUDNN), SMALL))


def packed_step(step: Callable[..., TrainState], task: Task, packed: Packed, *inputs: Any) -> Packed:
    """Take `step(task, state, *inputs)` on a packed state.

    A step works on any tree of parameters, so they can stay packed. Only the objective needs them by layer.
    """

    def objective(apply: Any, params: Any, batch: Any, key: jax.Array, state: TrainState) -> Any:
        if isinstance(params, Packed):
            params = unpack_tree(state_shapes(task).params, params, SMALL_PARAMETER)
        return task.objective(apply, params, batch, key, unpack_params(task, state))

    state = unpack_tree(packed_shapes(task), transposed(packed, FROM_CUDNN), SMALL)
    state = step(dataclasses.replace(task, objective=objective), state, *inputs)
    return transposed(pack_tree(state, SMALL), TO_CUDNN)


def pack_params(task: Task, state: TrainState) -> TrainState:
    """Pack the parameters and each tree that is shaped like them, such as their momentum, if the optimiser allows."""
    if not is_elementwise(task.config.optimizer) or task.only_trained_layer:
        return state

    structure: Any = jax.tree.structure(state.params)

    def is_like_params(part: Any) -> bool:
        return structure == jax.tree.structure(part)

    def packed(part: Any) -> Any:
        return pack_tree(part, SMALL_PARAMETER) if is_like_params(part) else part

    return jax.tree.map(packed, state, is_leaf=is_like_params)


def unpack_params(task: Task, state: TrainState) -> TrainState:
    def unpacked(part: Any, shapes: Any) -> Any:
        return unpack_tree(shapes, part, SMALL_PARAMETER) if isinstance(part, Packed) else part

    return jax.tree.map(unpacked, state, state_shapes(task), is_leaf=lambda part: isinstance(part, Packed))


@per_task
def packed_shapes(task: Task) -> TrainState:
    return jax.eval_shape(functools.partial(pack_params, task), state_shapes(task))


def pack_tree(tree: Any, limit: int) -> Packed:
    small, large = sort_leaves(tree, limit)
    return Packed({kind: join(arrays) for kind, arrays in small.items()}, [*large.values()])


def unpack_tree(shapes: Any, packed: Packed, limit: int) -> Any:
    small, large = sort_leaves(shapes, limit)
    leaves = dict(zip(large, packed.large, strict=True))
    for kind, arrays in small.items():
        leaves |= split(arrays, packed.small[kind])
    return jax.tree.unflatten(jax.tree.structure(shapes), [leaves[place] for place in sorted(leaves)])


def sort_leaves(tree: Any, limit: int) -> tuple[dict[str, dict[int, Any]], dict[int, Any]]:
    """Return the arrays of up to `limit` numbers by their kind, and the others, each by its place among the leaves."""
    small: dict[str, dict[int, Any]] = {}
    large = {}
    for place, array in enumerate(jax.tree.leaves(tree)):
        if array.size <= limit and jax.dtypes.issubdtype(array.dtype, jnp.number):
            small.setdefault(f"{array.dtype} {array.ndim}", {})[place] = array
        else:
            large[place] = array
    return small, large


def join(tree: Any) -> jax.Array:
    return ravel_pytree(transposed(tree, TO_CUDNN))[0]


def split(shapes: Any, vector: jax.Array) -> Any:
    """Undo `join`, for a tree like `shapes`."""
    _, unravel = ravel_pytree(transposed(optax.tree.zeros_like(shapes), TO_CUDNN))
    return transposed(unravel(vector), FROM_CUDNN)


def transposed(tree: Any, axes: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda x: x.transpose(axes) if x.ndim == 4 else x, tree)
