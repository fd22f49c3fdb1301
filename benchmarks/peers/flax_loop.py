"""An ordinary Flax loop in the manner of Flax's examples: stock layers, float32, and a jitted step for each batch."""

import functools
import os
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training import train_state

from benchmarks.cases import CLASSES, Case, Runner
from benchmarks.peers import jax_peak_bytes


class Network(nn.Module):
    case: Case

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        case = self.case

        def norm(x: jax.Array) -> jax.Array:
            return nn.BatchNorm(use_running_average=not train, momentum=0.9)(x)

        def conv(x: jax.Array, width: int, stride: int = 1) -> jax.Array:
            return nn.Conv(width, (3, 3), stride, use_bias=case.family == "lazar")(x)

        x = x / 255
        if case.family == "tutorial":
            x = nn.tanh(nn.Conv(case.widths[0], (3, 3), padding="VALID", use_bias=False)(x))
            return nn.Dense(CLASSES, use_bias=False)(nn.Dropout(0.5)(x.reshape(len(x), -1), not train))
        if case.family == "convnet":
            for width in case.widths:
                x = nn.max_pool(nn.relu(norm(conv(nn.relu(norm(conv(x, width))), width))), (2, 2), (2, 2))
            return nn.Dense(CLASSES)(nn.Dropout(0.2)(x.reshape(len(x), -1), not train))
        if case.family == "lazar":
            x = norm(nn.relu(conv(norm(x), case.widths[0])))
            for width, stride in case.units():
                y = conv(norm(nn.relu(conv(x, width, stride))), width)
                x = norm(nn.relu(y + (nn.Conv(width, (1, 1), stride)(x) if stride > 1 else x)))
        else:
            x = nn.relu(norm(conv(x, case.widths[0])))
            for width, stride in case.units():
                y = norm(conv(nn.relu(norm(conv(x, width, stride))), width))
                x = nn.relu(y + jnp.pad(x[:, ::stride, ::stride], [(0, 0)] * 3 + [(0, width - x.shape[-1])]))
        return nn.Dense(CLASSES)(x.mean(axis=(1, 2)))


class State(train_state.TrainState):
    statistics: Any


@functools.partial(jax.jit, donate_argnums=0)
def train_step(state: State, images: jax.Array, labels: jax.Array) -> State:
    def loss(params: Any) -> tuple[jax.Array, Any]:
        rngs = {"dropout": jax.random.fold_in(jax.random.key(0), state.step)}
        variables = {"params": params, **state.statistics}
        logits, statistics = state.apply_fn(variables, images, True, rngs=rngs, mutable=list(state.statistics))
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), statistics

    gradients, statistics = jax.grad(loss, has_aux=True)(state.params)
    return state.apply_gradients(grads=gradients, statistics=statistics)


@jax.jit
def eval_step(state: State, images: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.sum(state.apply_fn({"params": state.params, **state.statistics}, images, False).argmax(-1) == labels)


def prepare(case: Case, batches: int) -> Runner:
    jax.config.update("jax_compilation_cache_dir", os.environ["BENCHMARK_CACHE"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    images, labels = case.data(batches)
    network = Network(case)
    variables = jax.jit(lambda: network.init(jax.random.key(0), images[:1], False))()
    optimizer = {
        "adam": optax.adam(case.rate),
        "adamw": optax.adamw(case.rate),
        "momentum": optax.chain(optax.add_decayed_weights(1e-4), optax.sgd(case.rate, 0.9)),
        "sgd": optax.sgd(case.rate),
    }[case.optimizer]
    state = State.create(apply_fn=network.apply, params=variables.pop("params"), tx=optimizer, statistics=variables)
    random = np.random.default_rng(0)

    def train() -> None:
        nonlocal state
        for batch in random.permutation(len(labels)).reshape(batches, -1):
            state = train_step(state, images[batch], labels[batch])
        jax.block_until_ready(state)

    def infer() -> None:
        pairs = zip(np.split(images, batches), np.split(labels, batches), strict=True)
        jax.block_until_ready([eval_step(state, x, y) for x, y in pairs])

    parameters = sum(weight.size for weight in jax.tree.leaves(state.params))
    return Runner(train, infer, parameters, jax_peak_bytes, ("flax",))
