"""Data parallelism. Every device holds the state and any data that does not stream, and takes a slice of each batch.

The steps are written for the global batch. The compiler turns each sum over it, in the gradients and in the
normalisation statistics alike, into a sum across devices. Only mixing a streamed batch sends an image, one to each
neighbour.
"""

from collections.abc import Sequence
from typing import Any, cast

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


class Devices:
    """The devices that a run uses: all of JAX's, on every host, unless some are given."""

    def __init__(self, devices: Sequence[Any] = ()) -> None:
        mesh = Mesh(np.array(devices or jax.devices()), ("batch",))
        self.count = mesh.size
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self.batch_sharding = NamedSharding(mesh, PartitionSpec("batch"))
        self.row_sharding = NamedSharding(mesh, PartitionSpec(None, "batch"))
        """For several batches, one in each row."""

    def own_shares(self, size: int) -> list[slice]:
        """Return the slices of a batch that this process's devices take."""
        places = self.batch_sharding.addressable_devices_indices_map((size,)).values()
        return sorted((slice(*place.indices(size)[:2]) for (place,) in places), key=lambda share: share.start)  # type: ignore[misc]

    def put(self, tree: Any) -> Any:
        """Copy NumPy arrays, which every process must hold alike, to each device."""
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(self.replicated, np.asarray(x)), tree)

    def put_sharded(self, images: Any, indices: np.ndarray) -> jax.Array:
        """Copy each device its slice of the batch `images[indices]`. This process reads no other's."""
        shape = len(indices), *images.shape[1:]
        return jax.make_array_from_callback(
            shape, self.batch_sharding, lambda place: images[indices[cast(Any, place)[0]]]
        )

    def shard_batch(self, batch: Any) -> Any:
        """Give each device its slice of `batch`, from within a compiled function."""
        return jax.lax.with_sharding_constraint(batch, self.batch_sharding)


def on_host(tree: Any) -> Any:
    """Copy a tree to NumPy arrays that own their memory, since the next step overwrites the state where it lies."""
    return jax.tree.map(np.array, jax.device_get(tree))
