"""Compiles a function ahead of time, with any arrays that it closes over passed in as data."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from resflax.hardware import Hardware, is_debugging
from resflax.runtime.devices import Devices
from resflax.runtime.threads import CORES, ahead

MAX_CONSTANT_BYTES = 1024


class Program:
    """`function`, for arguments shaped like `example` that every device holds whole, but for images that stream.

    Making one traces the function, which is when mistakes in the user's code show. `compile` or the first call
    compiles it. Under JAX's debugging flags it is left to `jax.jit`, which obeys them.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        example: tuple[Any, ...],
        hardware: Hardware,
        devices: Devices,
        **options: Any,
    ) -> None:
        self._hardware, self._traced = hardware, None
        self._arrays: list[Any] = []
        self._run: Any = None
        if is_debugging():
            self._run = jax.jit(function)
            return

        def sharding_of(x: Any) -> Any:
            return devices.row_sharding if getattr(x, "sharding", None) is devices.row_sharding else devices.replicated

        placed = jax.tree.map(sharding_of, example)
        options = {"in_shardings": placed, "out_shardings": devices.replicated, **options}
        self._traced = hardware.jit(function, **options).trace(*example)
        function, arrays = with_constants_as_arguments(self._traced, len(example))
        if sum(array.nbytes for array in arrays) > MAX_CONSTANT_BYTES:
            self._arrays = [devices.put(arrays)]
            options["in_shardings"] = (*placed, devices.replicated)
            self._traced = hardware.jit(function, **options).trace(*example, *self._arrays)

    def compile(self) -> jax.stages.Compiled | None:
        """Return the compiled program, or None under JAX's debugging flags."""
        if self._traced is None:
            return None
        self._run = self._run or self._hardware.compile(self._traced.lower())
        return self._run

    @staticmethod
    def compile_together(programs: Sequence["Program"]) -> None:
        """Compile `programs` side by side. One compilation leaves most of the cores idle."""

        def finish(lowered: tuple["Program", jax.stages.Lowered]) -> None:
            program, module = lowered
            program._run = program._hardware.compile(module)

        # Lowering stays in this thread, where any of JAX's context managers are in force.
        list(ahead(finish, ((p, p._traced.lower()) for p in programs if p._traced and not p._run), CORES))

    def __call__(self, *args: Any) -> Any:
        return (self._run or self.compile())(*args, *self._arrays)  # type: ignore[misc]


def with_constants_as_arguments(traced: jax.stages.Traced, count: int) -> tuple[Callable[..., Any], list[np.ndarray]]:
    """Return a traced function of `count` arguments as one that takes a list of its constants too, and that list.

    JAX would write each array that a function closes over into the program. For a teacher's weights, that makes
    compilation slow, the cache large, and every new teacher a new program.
    """
    closed, structure = traced.jaxpr, jax.tree.structure(traced.out_info)
    dtypes = [variable.aval.dtype for variable in closed.jaxpr.constvars]
    places = [i for i, dtype in enumerate(dtypes) if not jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)]

    def function(*args: Any) -> Any:
        passed = dict(zip(places, args[count], strict=True))
        constants = [passed.get(i, constant) for i, constant in enumerate(closed.consts)]
        return jax.tree.unflatten(
            structure, jax.core.eval_jaxpr(closed.jaxpr, constants, *jax.tree.leaves(args[:count]))
        )

    return function, [np.asarray(closed.consts[i], dtypes[i]) for i in places]
