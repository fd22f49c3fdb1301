"""Trains the tutorial CNN with the functions of problem 10. No gradient is computed anywhere else."""

from importlib import resources
from types import ModuleType

import numpy as np

EPOCHS, BATCH, RATE, EXAMPLES, FILTERS = 20, 128, 0.2, 1000, 16


def train(cnn: ModuleType, seed: int = 0) -> float:
    """Print the progress of training, and return the final test accuracy."""
    random = np.random.default_rng(seed)
    digits = np.load(str(resources.files("resflax.data") / "sample.npz"))
    images, test_images = (digits[name].reshape(-1, 28, 28, 1) / np.float32(255) for name in ("x_train", "x_test"))
    labels, convolved = digits["y_train"], (26, 26, FILTERS)
    filters = random.uniform(-0.01, 0.01, (3, 3, 1, FILTERS)).astype(np.float32)
    head = random.uniform(-0.1, 0.1, (np.prod(convolved), 10)).astype(np.float32)
    for epoch in range(1, EPOCHS + 1):
        for rows in random.permutation(EXAMPLES)[: EXAMPLES - EXAMPLES % BATCH].reshape(-1, BATCH):
            batch = images[rows], labels[rows], random.random((BATCH, *convolved), np.float32) < 0.5
            dfilters, dhead = cnn.loss_backward(np.ones((), np.float32), filters, head, *batch)
            filters, head = cnn.sgd_step(filters, dfilters, RATE), cnn.sgd_step(head, dhead, RATE)
        print(f"epoch {epoch:2}: loss {cnn.loss(filters, head, *batch):.3f} on its last batch", flush=True)
    logits = np.concatenate([cnn.predict(filters, head, part) for part in np.array_split(test_images, 40)])
    accuracy = float(np.mean(logits.argmax(axis=1) == digits["y_test"]))
    print(f"Test accuracy {accuracy:.2%} on {len(logits):,} images")
    return accuracy
