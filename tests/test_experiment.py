"""A real run against a plain Optax loop, which shares only the network and the way that keys are derived."""

import jax
import numpy as np
import optax
import pytest

import resflax
from tests.helpers import DATA, assert_close, tiny

CONFIG = tiny(
    "seed=7",
    "train.epochs=2",
    "augment.crop=1",
    "augment.flip=True",
    "model.dropout=0.3",
    "schedule.name=cosine",
    "loss.label_smoothing=0.1",
    "optimizer.weight_decay=0.01",
)


def crop_and_flip(key, images):
    crop_key, flip_key = jax.random.split(key, 5)[:2]
    corners, flips = (
        np.array(jax.random.randint(crop_key, (2, 16), 0, 3)).T,
        jax.random.bernoulli(flip_key, shape=(16,)),
    )
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)])
    crops = [image[top : top + 8, left : left + 8] for image, (top, left) in zip(padded, corners, strict=True)]
    return np.stack([crop[:, ::-1] if flip else crop for crop, flip in zip(crops, flips, strict=True)])


def plain_loop(network, without=None):
    """Return the final variables and each epoch's mean loss. `without` names a part to leave out."""
    init_key, order_key, steps_key = jax.random.split(jax.random.key(7), 3)
    variables = jax.jit(network.init, static_argnums=2)(init_key, DATA["x_train"], False)
    rate = 0.1 if without == "the schedule" else optax.cosine_decay_schedule(0.1, 12)
    optimizer = optax.chain(optax.add_decayed_weights(0.01), optax.sgd(rate, momentum=0.9))

    @jax.jit
    def step(variables, state, images, labels, key):
        def loss_of(params):
            logits, updated = network.apply(
                variables | {"params": params}, images, True, rngs={"dropout": key}, mutable=["batch_stats"]
            )
            targets = optax.smooth_labels(jax.nn.one_hot(labels, 3), 0.1)
            return optax.softmax_cross_entropy(logits, targets).mean(), updated

        (loss, updated), grads = jax.value_and_grad(loss_of, has_aux=True)(variables["params"])
        updates, state = optimizer.update(grads, state, variables["params"])
        return variables | updated | {"params": optax.apply_updates(variables["params"], updates)}, state, loss

    state, losses = optimizer.init(variables["params"]), []
    for epoch in range(2):
        order = jax.random.permutation(jax.random.fold_in(order_key, 0 if without == "reshuffling" else epoch), 96)
        for indices in np.array(order).reshape(6, 16):
            augment_key, dropout_key = jax.random.split(jax.random.fold_in(steps_key, len(losses)), 4)[:2]
            if without == "fresh dropout masks":
                dropout_key = jax.random.split(jax.random.fold_in(steps_key, 0), 4)[1]
            images = DATA["x_train"][indices]
            images = images if without == "augmentation" else crop_and_flip(augment_key, images)
            variables, state, loss = step(variables, state, images, DATA["y_train"][indices], dropout_key)
            losses.append(loss)
    return variables, np.reshape(losses, (2, 6)).mean(axis=1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    history = resflax.train(CONFIG, folder, DATA).history
    classifier = resflax.load(folder)
    return classifier.network, (classifier.variables, np.array([row["train_loss"] for row in history]))


def test_a_run_equals_a_plain_optax_loop(run):
    network, found = run
    assert_close(found, plain_loop(network), 1e-4)


@pytest.mark.parametrize("part", ["augmentation", "the schedule", "fresh dropout masks", "reshuffling"])
def test_the_comparison_notices_a_missing_part(run, part):
    network, found = run
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_close(found, plain_loop(network, without=part), 1e-2)
