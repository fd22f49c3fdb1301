"""Inputs and comparisons that several test files share."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

import resflax
from resflax.config import overridden
from resflax.ops.arrays import is_float
from resflax.ops.rules import Op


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


def configured(name, *overrides):
    """A shipped config, or the defaults if `name` is None, with overrides written as on the command line."""
    config = resflax.get_config(name) if name else resflax.default_config()
    return overridden(config, dict(text.split("=", 1) for text in overrides))


TINY = ("model.widths=4,8", "model.depth=6", "train.batch_size=16", "train.epochs=3", "precision=float32")


def tiny(*overrides):
    return configured(None, *TINY, *overrides)
