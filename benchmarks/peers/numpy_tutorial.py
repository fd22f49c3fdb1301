"""The tutorial CNN as its NumPy original runs it, with the gradient corrected: 20 epochs in float64, each followed
by a test pass that takes one image at a time. Run as `python -m benchmarks.peers.numpy_tutorial`.
"""

from pathlib import Path

import numpy as np

SAMPLE = Path(__file__).parents[2] / "resflax/data/sample.npz"


def patches(images: np.ndarray) -> np.ndarray:
    """The original cuts out each 3x3 section in a Python loop, and joins them."""
    sections = [images[:, i : i + 3, j : j + 3].reshape(-1, 1, 3, 3) for i in range(26) for j in range(26)]
    return np.concatenate(sections, axis=1).reshape(-1, 9)


def main() -> None:
    data, random = np.load(SAMPLE), np.random.default_rng(0)
    images, targets = data["x_train"][:1000, :, :, 0] / 255, np.eye(10)[data["y_train"][:1000]]
    test_images, test_labels = data["x_test"][..., 0] / 255, data["y_test"]
    filters, head = random.uniform(-0.01, 0.01, (9, 16)), random.uniform(-0.1, 0.1, (26 * 26 * 16, 10))
    for epoch in range(20):
        for start in range(0, 7 * 128, 128):
            rows = patches(images[start : start + 128])
            hidden = np.tanh(rows @ filters).reshape(128, -1)
            mask = 2 * random.integers(2, size=hidden.shape)
            features = hidden * mask
            scores = np.exp(features @ head)
            dlogits = (scores / scores.sum(axis=1, keepdims=True) - targets[start : start + 128]) / 128
            dhidden = (dlogits @ head.T) * mask * (1 - hidden**2)
            head -= 0.2 * features.T @ dlogits
            filters -= 0.2 * rows.T @ dhidden.reshape(-1, 16)
        guesses = [(np.tanh(patches(image[None]) @ filters).ravel() @ head).argmax() for image in test_images]
        print(f"epoch {epoch + 1}: {np.mean(guesses == test_labels):.2%}")


if __name__ == "__main__":
    main()
