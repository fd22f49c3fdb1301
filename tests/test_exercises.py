import shutil
from pathlib import Path

import pytest

from exercises.__main__ import main
from exercises.cases import PROBLEMS
from exercises.check import check, load
from exercises.train import train

ROOT = Path(__file__).parents[1] / "exercises"


def test_the_solutions_pass_and_every_stub_fails(capsys):
    assert main([f"--answers={ROOT / 'solutions'}"]) == 0
    assert "Solved 12 of 12." in capsys.readouterr().out
    assert {fault for problem in PROBLEMS for _, fault in check(ROOT / "problems", problem)} == {"Not written yet."}
    assert main(["3"]) == main(["train"]) == 1
    assert "epoch" not in capsys.readouterr().out


def test_the_solutions_train_the_tutorial_network_without_jax():
    assert not any("jax" in file.read_text() for file in [*ROOT.glob("solutions/*.py"), ROOT / "train.py"])
    assert 0.845 < train(load(ROOT / "solutions", "p10_cnn")) < 0.875


@pytest.mark.parametrize(
    ("number", "right", "slip", "said"),
    [
        (1, "dy.sum(axis=0)", "dy.mean(axis=0)", "dw is right. db is wrong everywhere. It is too small, by the same"),
        (1, "x.T @ dy", "dy.T @ x", "dw has shape (4, 3), and must have shape (3, 4)"),
        (1, "dy @ w.T", "dy @ w", "of p01_dense.py raises ValueError"),
        (1, ", dy.sum(axis=0)", "", "must return dx, dw, db"),
        (2, "np.tanh(x) ** 2", "x**2", "dx is wrong"),
        (2, "x > 0", "x >= 0", "With exact zeros (x 2x3x4x2)"),
        (2, "np.maximum(x, 0)", "np.maximum(x, 0, out=x)", "changes `x` in place"),
        (2, "return np.tanh(x)", "np.tanh(x)", "Is a `return` missing?"),
        (2, "def relu_backward", "def relu_back", "no function of this name"),
        (3, "+= dy", "= dy", "dx is wrong in"),
        (3, "dw.reshape(w.shape)", "dw.T.reshape(w.shape)", "the right values, in the wrong places"),
        (4, "padding : padding + x.shape[1]", "padding:-padding", "a padding of 0"),
        (5, "/ window**2", "/ window", "too large"),
        (
            5,
            "(winner[:, :, :, None, None] == places)",
            "(p == p.max((3, 4), keepdims=True))[:, ::window, ::window]",
            "With ties",
        ),
        (6, "np.exp(logits - logits.max(axis=-1, keepdims=True))", "np.exp(logits)", "infinite or NaN"),
        (6, " / len(labels)", "", "too large"),
        (6, "dy * (softmax", "(softmax", "by the same factor"),
        (7, "dy * keep / (1 - rate)", "dy * keep", "too small"),
        (7, "x * keep / (1 - rate)", "x * keep / rate", "With a rate of 0.2"),
        (8, " - z * (dy * z).mean(axes)", "", "dscale is right"),
        (8, "np.sqrt(x.var(axes) + 1e-5) + bias", "np.sqrt(x.var(axes)) + bias", "a tiny variance"),
        (9, "dx + dsum", "dx", "dw1 is right"),
        (10, "weights - rate", "weights + rate", "the result is wrong everywhere"),
        (10, "tanh_backward(dactivated, convolved)", "dactivated * (1 - (2 * activated) ** 2)", "dfilters is wrong"),
        (
            11,
            "z, dz = (x - x.mean(-1, keepdims=True)) / deviation, dy * scale",
            "z, dz = (x - x.mean(-1, keepdims=True)) / deviation, dy",
            "dx is wrong",
        ),
        (12, "dscores.mT @ q", "dscores @ q", "dq is right. dk is wrong"),
    ],
)
def test_a_usual_slip_is_placed_and_described(tmp_path, number, right, slip, said):
    problem, answers = [*PROBLEMS][number - 1], tmp_path / "answers"
    file = shutil.copytree(ROOT / "solutions", answers, ignore=shutil.ignore_patterns("__pycache__")) / f"{problem}.py"
    assert right in file.read_text()
    file.write_text(file.read_text().replace(right, slip))
    assert said in " ".join(fault for _, fault in check(answers, problem) if fault)
