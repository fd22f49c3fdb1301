import numpy as np
import pytest

from resflax import UserError
from resflax.data.arrays import from_arrays
from resflax.main import main
from resflax.training.losses import class_weights
from tests.helpers import TINY, on_disk

LABELS = np.array(["common"] * 56 + ["rare"] * 8)
# Half of the common images look just like the rare ones.
IMAGES = np.where(np.arange(64) < 28, 0, 200).astype(np.uint8)[:, None, None] * np.ones((1, 8, 8), np.uint8)
DATA = dict(x_train=IMAGES, y_train=LABELS, x_test=IMAGES, y_test=LABELS)


def test_weights_average_one_over_the_training_images():
    data = from_arrays(DATA)
    assert class_weights("balanced", data) == pytest.approx([32 / 56, 4])
    assert class_weights({"rare": 9}, data) == pytest.approx([0.5, 4.5])
    with pytest.raises(UserError, match="has class 'Rare'"):
        class_weights({"Rare": 9}, data)


@pytest.mark.parametrize(("weights", "accuracy", "balanced"), [(None, 0.875, 0.5), ("balanced", 0.5625, 0.75)])
def test_uneven_classes_are_shown_and_can_be_weighted(tmp_path, capsys, weights, accuracy, balanced):
    np.savez(tmp_path / "a.npz", **DATA)
    settings = [
        *TINY,
        f"data.source={tmp_path}/a.npz",
        f"loss.class_weights={weights}",
        "train.batch_size=64",
        "train.epochs=20",
    ]
    assert main([f"--workdir={tmp_path}/run", *(f"--config.{setting}" for setting in settings)]) == 0
    output, summary = capsys.readouterr(), on_disk(tmp_path / "run").summary
    assert (summary["test_accuracy"], summary["test_balanced_accuracy"]) == (accuracy, balanced)
    assert f"Balanced accuracy {balanced:.2%}; always answering the commonest class would score 87.50%" in output.out
    assert ["rare", "8", "8"] in [line.split() for line in output.err.splitlines()]
    assert ("loss.class_weights=balanced" in output.err) == (weights is None)
    assert "Balanced accuracy" in (tmp_path / "run/report.html").read_text()
