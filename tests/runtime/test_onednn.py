"""Programs for oneDNN against the plain compiler. Elsewhere these compare the machine's options with none."""

import math
import os
import re
import subprocess

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import resflax
from resflax import hardware
from resflax.config.loading import changed
from resflax.main import main
from resflax.models.layers import Layers
from resflax.models.weights import by_name
from resflax.ops.conv import conv
from resflax.ops.rules import select_ops
from resflax.runtime import onednn
from resflax.training.compiled import program_text
from tests.helpers import DATA, PROGRAM, configured, task_for, tiny_flags

NETWORKS = int(os.environ.get("RANDOM_NETWORKS", 12))
ACTIVATIONS = [nn.relu, nn.gelu, nn.silu, nn.elu, nn.tanh, nn.sigmoid, nn.relu6, nn.leaky_relu, jax.nn.mish, nn.softmax]
needs_onednn = pytest.mark.skipif(not hardware.cpu().uses_onednn, reason="This processor or JAX has no oneDNN.")


class RandomNetwork(nn.Module):
    """A few convolutions, each followed by random operations. Most sizes are `size`, so that axes can be confused."""

    seed: int
    size: int
    layers: Layers

    @nn.compact
    def __call__(self, x):
        random = np.random.RandomState(self.seed)

        def pick(*choices):
            return choices[random.randint(len(choices))]

        def weights(shape):
            return self.param(f"w{random.randint(10**9)}", nn.initializers.normal(1), shape).astype(x.dtype)

        def along_some_axes(y):
            """A vector along any one axis, or now and then a scalar, a plane or a whole array."""
            kept = random.permutation(4)[: pick(1, 1, 1, 1, 0, 2, 4)]
            return weights([length if axis in kept else 1 for axis, length in enumerate(y.shape)])

        def convolve(y):
            width, kernel, stride = pick(self.size, self.size, 1, 5), pick(1, 2, 3, 3), pick(1, 1, 1, 2)
            groups, flax = math.gcd(width, y.shape[-1], pick(1, 2, self.size)), dict(dtype=y.dtype, use_bias=pick(0, 1))
            ours = self.layers.conv(width, kernel, stride)
            return pick(
                lambda: ours(y),
                lambda: ours(y),
                lambda: nn.Conv(width, (kernel, 3), stride, pick("SAME", "CIRCULAR"), **flax)(y),
                lambda: nn.Conv(width, (3, kernel), feature_group_count=groups, kernel_dilation=pick(1, 2), **flax)(y),
                lambda: nn.ConvTranspose(width, (kernel, kernel), (stride, 1), **flax)(y),
                lambda: nn.Conv(width, (kernel,), **flax)(y),
                lambda: nn.Dense(width, **flax)(y),
            )()

        for _ in range(pick(1, 2, 3)):
            x = first = convolve(skipped := x)
            for _ in range(pick(1, 2, 3)):
                x = pick(
                    lambda x: x + along_some_axes(x),
                    lambda x: along_some_axes(x) - x,
                    lambda x: x * along_some_axes(x),
                    lambda x: pick(*ACTIVATIONS)(x),
                    lambda x: getattr(self.layers.ops, pick("relu", "gelu", "silu", "tanh"))(x),
                    lambda x, y=skipped: x + y if x.shape == y.shape else x * 0.5,
                    lambda x, y=first: x * y if x.shape == y.shape else x + 1,
                    lambda x: x.transpose(random.permutation(4)),
                    lambda x: jnp.flip(x, pick(0, 1, 2, 3)),
                    lambda x: self.layers.norm()(x, train=False),
                    lambda x: x - x.mean(tuple(random.permutation(4)[: pick(1, 2, 3)]), keepdims=True) / 2,
                    lambda x: self.layers.ops.max_pool(x, window=pick(1, 2), stride=pick(1, 2), padding="same"),
                    lambda x: nn.avg_pool(x, (2, 3), (1, 2), "SAME"),
                    lambda x: jnp.pad(x, random.randint(2, size=(4, 2)))[:: pick(1, 2), :, :: pick(1, 2)],
                    lambda x: x.reshape(x.shape[0], x.shape[2], x.shape[1], -1),
                    lambda x: nn.LayerNorm(dtype=x.dtype, epsilon=0.1)(x),
                )(x)
        return x


def relative_errors(seed, dtype):
    """Return the error in the output and each gradient, and what rounding alone does to each."""
    device, size = hardware.detect(), (4, 8, 16)[seed % 3]
    random = np.random.default_rng(seed)
    ours, plain = (
        RandomNetwork(seed, size, Layers(select_ops(mode, device.fastest), conv_bias=seed % 2))
        for mode in (("auto", "manual", "autodiff")[seed // 3 % 3], "autodiff")
    )
    x = random.standard_normal((size,) * 4, np.float32)
    shapes = jax.eval_shape(plain.init, jax.random.key(0), x)
    inputs = jax.tree.map(lambda a: random.normal(0, a.size**-0.25, a.shape).astype(np.float32), shapes["params"]), x
    statistics = jax.tree.map(lambda a: np.ones(a.shape, np.float32), shapes.get("batch_stats", {}))

    def both_ways(network, dtype):
        def function(params, x):
            y, pullback = jax.vjp(
                lambda params, x: network.apply({"params": params, "batch_stats": statistics}, x.astype(dtype)),
                params,
                x,
            )
            return y.astype(jnp.float32), pullback(jnp.sin(jnp.arange(y.size)).reshape(y.shape).astype(y.dtype))

        return function

    found = device.compile(device.jit(both_ways(ours, dtype)).lower(*inputs))(*inputs)
    expected = jax.jit(both_ways(plain, dtype))(*inputs)
    exact = expected if dtype == jnp.float32 else jax.jit(both_ways(plain, jnp.float32))(*inputs)
    found, expected, exact = (by_name(jax.device_get(tree)) for tree in (found, expected, exact))
    floor = 0.01 * max(np.abs(a).mean() for a in exact.values())

    def error(arrays):
        return {name: np.abs(arrays[name] - a).mean() / (np.abs(a).mean() + floor) for name, a in exact.items()}

    return error(found), error(expected)


@pytest.mark.parametrize("seed", range(NETWORKS))
def test_a_random_network_is_compiled_right(seed):
    """Most are in float32, where a mistake cannot pass for rounding. RANDOM_NETWORKS=500 makes a long run."""
    dtype, tolerance = (jnp.bfloat16, 0.25) if seed % 4 == 3 else (jnp.float32, 2e-3)
    errors, rounding = relative_errors(seed, dtype)
    assert {name: error for name, error in errors.items() if not error < tolerance + 4 * rounding[name]} == {}


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize(("stops", "filters"), [(1, 1), (2, 1), (1, 2)])
def test_a_filter_as_large_as_the_image(dtype, stops, filters):
    random, device = np.random.default_rng(0), hardware.detect()
    x, w = (random.integers(-1, 2, shape).astype(dtype) for shape in [(8, 6, 9 + stops, 4), (6, 10, 4, filters)])
    found = device.compile(device.jit(lambda x, w: conv(x, w, padding="valid")).lower(x, w))(x, w)
    expected = [np.einsum("nhwc,hwck->nk", np.int32(x[:, :, i : i + 10]), np.int32(w)) for i in range(stops)]
    np.testing.assert_array_equal(np.int32(found[:, 0]), np.stack(expected, 1))


class AlongRows(nn.Module):
    """XLA would take `shift` for a bias along the channels, since there are as many of those as columns."""

    num_classes: int
    layers: Layers

    @nn.compact
    def __call__(self, x, train):
        x = self.layers.conv(16)(self.layers.conv(16)(jnp.tile(x, (1, 2, 2, 1))))
        x = x + self.param("shift", nn.initializers.normal(1), (1, 1, 16, 1)).astype(x.dtype)
        return self.layers.dense(self.num_classes)(nn.relu(x).reshape(len(x), -1))


ALONG_ROWS = changed(configured(None, "train.batch_size=16", "train.epochs=1"), {"model.name": AlongRows})


@pytest.fixture
def fusing(monkeypatch, tmp_path):
    """Take the first guard away."""
    monkeypatch.setattr(onednn, "compile_unfused", lambda lowered: lowered.compile())
    monkeypatch.setenv("RESFLAX_CACHE", str(tmp_path / "cache"))


@needs_onednn
def test_the_users_model_stays_on_onednn_and_is_checked_once(capsys):
    text = program_text(task_for(ALONG_ROWS))
    assert "__onednn$convolution" in text
    assert '"fusions"' not in text
    assert all(resflax.build_task(ALONG_ROWS, DATA).hardware.uses_onednn for _ in range(2))
    assert capsys.readouterr().err.count("Checking the compiled step") == 1


@needs_onednn
def test_a_program_that_is_fused_even_so_is_compiled_without_onednn(monkeypatch):
    monkeypatch.setattr(onednn, "isolate_convolutions", lambda module: None)
    network, x = AlongRows(3, Layers()), jnp.float32(DATA["x_test"])
    variables, device = network.init(jax.random.key(0), x, False), hardware.detect()
    compiled = device.compile(device.jit(lambda x: network.apply(variables, x, False)).lower(x))
    assert onednn.calls_in(compiled) == []


@needs_onednn
def test_a_run_falls_back_from_a_step_that_is_compiled_wrong(fusing, tmp_path, capsys):
    summary, _ = resflax.train(ALONG_ROWS, tmp_path / "run", DATA)
    assert "This run does without" in capsys.readouterr().err
    assert summary["precision"] == "float32"


@needs_onednn
def test_gradcheck_fails_on_a_step_that_is_compiled_wrong(fusing, tmp_path, capsys):
    flags = [flag for flag in tiny_flags(tmp_path) if "data." in flag or "batch" in flag]
    assert main(["gradcheck", f"--config.model.name={__name__}:AlongRows", *flags]) == 1
    assert re.search("The step that trains, in b?float.., differs", capsys.readouterr().err)


@pytest.mark.skipif(hardware.cpu().dtype != jnp.bfloat16, reason="This processor trains in float32.")
@pytest.mark.parametrize("config", ["resnet20", "mnist_convnet"])
def test_images_keep_the_batch_inside_between_convolutions(config):
    """Only the images that come in, and the features that go to the head, may be in NHWC."""
    text = program_text(task_for(configured(config, "train.batch_size=13")))
    entry = text[text.index("\nENTRY") :]
    assert "__onednn$convolution" in entry
    assert len(re.findall(r"= bf16\[13,\d+,\d+,\d\d+\]", entry)) <= 2 < len(re.findall(r"= bf16\[\d+,\d+,13,", entry))


@needs_onednn
@pytest.mark.skipif(onednn.CORES < 2, reason="It needs two cores.")
def test_a_program_that_was_cached_on_one_core_does_not_abort_on_two(tmp_path):
    flags = ["--config=resnet20", "--config.data.source=sample", "--config.model.depth=8", "--config.train.epochs=1"]
    flags += ["--config.data.train_size=128", "--config.data.test_size=8"]
    for number, start in enumerate([["taskset", "-c", str(min(os.sched_getaffinity(0)))], []]):
        command = [*start, *PROGRAM, *flags, f"--workdir={tmp_path / str(number)}"]
        assert subprocess.run(command, env=os.environ | {"RESFLAX_CACHE": str(tmp_path)}).returncode == 0
