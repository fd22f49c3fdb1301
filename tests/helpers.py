"""Inputs and comparisons that several test files share."""

import functools
import json
import sys
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import resflax
from resflax import hardware
from resflax.analysis.notebook import Result
from resflax.config.loading import checked, overridden
from resflax.errors import StoppedError
from resflax.experiment import run_experiment
from resflax.ops.arrays import is_float
from resflax.ops.rules import Op
from resflax.runs.checkpoints import Checkpoints
from resflax.runs.folder import RunFolder
from resflax.runs.location import Location
from resflax.runs.spec import specify
from resflax.runtime.devices import Devices
from resflax.training.task import compilation_key, make_task


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def assert_close(found, expected, tolerance=1e-9):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=False)


def assert_backward(forward, backward, *inputs, **options):
    """`backward` equals `jax.grad` of the plain `forward`, in float64."""
    plain = functools.partial(forward, **options)
    floats = tuple(i for i, x in enumerate(inputs) if is_float(x))

    @jax.jit
    def both(dy, *inputs):
        found = Op(forward, backward).gradients(dy, *inputs, **options)
        return tuple(found[i] for i in floats), jax.grad(lambda *xs: jnp.sum(plain(*xs) * dy), floats)(*inputs)

    found, expected = both(normal(*jax.eval_shape(plain, *inputs).shape, seed=9), *inputs)
    assert all(gradient.dtype == np.float64 for gradient in found)
    assert_close(found, expected)


@st.composite
def sliding(draw, pooling=False):
    """Images, and a window that fits them with its stride and padding."""
    window = draw(st.tuples(st.integers(1, 4), st.integers(1, 4)))
    stride = draw(st.tuples(st.integers(1, 3), st.integers(1, 3)))
    # A pooling window must always hold a real pixel. A convolution's may lie wholly in the padding.
    widths = [st.integers(0, side - 1 if pooling else side + 1) for side in window]
    padding = draw(st.sampled_from(["same", "valid"]) | st.tuples(*(st.tuples(w, w) for w in widths)))
    height, width = (side + draw(st.integers(0, 5)) for side in window)
    return normal(draw(st.integers(1, 3)), height, width, draw(st.integers(1, 3))), window, stride, padding


def naive_windows(x, window, stride, padding, reduce, fill=0.0):
    """Apply `reduce` to each window in a plain loop, sharing no code with resflax."""
    if padding == "same":
        axes = zip(x.shape[1:3], window, stride, strict=True)
        totals = [max((-(-n // t) - 1) * t + k - n, 0) for n, k, t in axes]
        padding = [(total // 2, total - total // 2) for total in totals]
    elif padding == "valid":
        padding = [(0, 0), (0, 0)]
    x = np.pad(x, [(0, 0), *padding, (0, 0)], constant_values=fill)
    tops, lefts = (range(0, x.shape[i + 1] - window[i] + 1, stride[i]) for i in (0, 1))
    return np.array([[[reduce(a[i : i + window[0], j : j + window[1]]) for j in lefts] for i in tops] for a in x])


def flax_padding(padding):
    return padding.upper() if isinstance(padding, str) else padding


def stripes(train=96, test=37):
    """Noisy 8x8 images of three classes, which a small network learns in a few steps."""
    rows, cols = np.indices((8, 8))
    patterns = np.stack([rows % 2, cols % 2, (rows + cols) % 2])[..., None] * 120
    labels = np.arange(train + test) % 3
    noise = np.random.RandomState(0).randint(100, size=(len(labels), 8, 8, 1))  # Frozen: a saved run depends on it.
    images = (patterns[labels] + noise).astype(np.uint8)
    return {"x_train": images[:train], "y_train": labels[:train], "x_test": images[train:], "y_test": labels[train:]}


CLASSES = ("across", "down, 縦", "squares")


def save_images(root, images, labels, names=CLASSES, start=0):
    """As PNG files in a folder for each class."""
    for index, (image, label) in enumerate(zip(images, labels, strict=True), start):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.squeeze()).save(root / names[label] / f"{index}.png")
    return root


def stripes_folder(root):
    for split in ("train", "test"):
        save_images(root / split, DATA[f"x_{split}"], DATA[f"y_{split}"])
    return root


def configured(name, *overrides):
    """A shipped config, or the defaults if `name` is None, with overrides written as on the command line."""
    config = resflax.get_config(name) if name else resflax.default_config()
    return overridden(config, dict(text.split("=", 1) for text in overrides))


TINY = ("model.widths=4,8", "model.depth=6", "train.batch_size=16", "train.epochs=3", "precision=float32")


def tiny(*overrides):
    return configured(None, *TINY, *overrides)


DATA = stripes()
RANDOM = ("augment.crop=1", "augment.flip=True", "augment.cutout=2", "model.dropout=0.1")


_tasks = {}


def task_of(spec, devices=1):
    """Tests that train the same config on the same data trace and compile it once."""
    record, pretrained = spec.record, spec.start()
    key = (
        compilation_key(spec.config),
        record["data_fingerprint"],
        record["init_sha256"],
        str(record["code_fingerprints"]),
    )
    if (key, devices, hardware.detect) not in _tasks:
        task = make_task(spec.config, spec.data, pretrained, devices=Devices(jax.devices()[:devices]))
        _tasks[key, devices, hardware.detect] = task
    return _tasks[key, devices, hardware.detect].for_config(spec.config)


def task_for(config, data=DATA, devices=1):
    return task_of(specify(checked(config), data), devices)


class StopAt:
    """Stands in for a signal that arrives after so many calls, in training or in scoring."""

    def __init__(self, calls):
        self.calls = calls

    def is_set(self):
        self.calls -= 1
        return self.calls < 0


def complete(config, workdir, data=DATA, calls=10**9, devices=1, callbacks=()):
    spec = specify(checked(config), data)
    return run_experiment(spec, workdir, callbacks, nullcontext(StopAt(calls)), task_of(spec, devices))


def interrupt(config, workdir, calls, **options):
    with pytest.raises(StoppedError):
        complete(config, workdir, calls=calls, **options)


def saved_state(folder):
    return Checkpoints(Location.of(folder)).restore(print)["state"]


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def untimed(result):
    return [{k: v for k, v in row.items() if "second" not in k} for row in [result.summary, *result.history]]


def on_disk(folder):
    return Result(json.loads((folder / "summary.json").read_text()), RunFolder(Location.of(folder)).history())


def logged(folder, tag):
    """The steps and values of one TensorBoard scalar."""
    return [(event.step, event.value) for event in EventAccumulator(str(folder / "tensorboard")).Reload().Scalars(tag)]


def tiny_flags(folder, *overrides):
    """The flags that train `tiny` on `DATA`, which this saves in `folder`."""
    np.savez(folder / "data.npz", **DATA)
    return [f"--config.{setting}" for setting in (*TINY, f"data.source={folder}/data.npz", *overrides)]


PROGRAM = (sys.executable, "-m", "resflax.main")
