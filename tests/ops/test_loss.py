import math

import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resflax.ops.loss import (
    cross_entropy,
    cross_entropy_backward,
    mean,
    mean_backward,
    soft_cross_entropy,
    soft_cross_entropy_backward,
)
from tests.helpers import assert_backward, assert_close, normal

pytestmark = pytest.mark.usefixtures("float64")


@given(st.integers(1, 4), st.integers(2, 6), st.sampled_from([0, 1, 1e3, 1e8]), st.sampled_from([0, 0.1, 0.9]))
def test_cross_entropy_at_any_scale(batch, classes, scale, smoothing):
    logits, labels = scale * normal(batch, classes), np.arange(batch) % classes
    targets = optax.smooth_labels(np.eye(classes)[labels], smoothing)
    assert_close(cross_entropy(logits, labels, smoothing=smoothing), optax.softmax_cross_entropy(logits, targets))
    assert_backward(cross_entropy, cross_entropy_backward, logits, labels, smoothing=smoothing)


@given(st.integers(1, 4), st.integers(2, 6), st.sampled_from([0, 1, 1e3]))
def test_soft_cross_entropy_with_targets_of_any_sum(batch, classes, scale):
    logits, targets = scale * normal(batch, classes), normal(batch, classes, seed=1) ** 2
    assert_close(soft_cross_entropy(logits, targets), optax.softmax_cross_entropy(logits, targets))
    assert_backward(soft_cross_entropy, soft_cross_entropy_backward, logits, targets)


def test_cross_entropy_equals_the_naive_formula():
    logits, labels = normal(3, 4), np.array([2, 0, 3])
    naive = [-math.log(math.exp(row[k]) / sum(map(math.exp, row))) for row, k in zip(logits, labels, strict=True)]
    assert_close(cross_entropy(logits, labels), np.array(naive))


@pytest.mark.parametrize("shape", [(), (1,), (7,)])
def test_mean(shape):
    assert_backward(mean, mean_backward, np.array(normal(*shape)))
