"""absl's flags and JAX's. They change the whole process, so each test starts its own."""

import subprocess

import pytest

from tests.helpers import PROGRAM, tiny_flags

MODULE = """
import jax.numpy as jnp

def not_a_number(logits, labels):
    return jnp.log(-jnp.abs(logits)).mean()

def printing(logits, labels, ops):
    if labels.shape == (96,) and type(labels).__name__ == "ArrayImpl":
        print("labels add up to", int(labels.sum()))
    return ops.cross_entropy(logits, labels)

def slip(logits, labels):
    return logits @ logits
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "mine.py").write_text(MODULE + "from resflax import default_config as get_config")
    flags = ["# A comment.", "--config=mine.py", *tiny_flags(tmp_path, "train.epochs=1")]
    (tmp_path / "flags.txt").write_text("\n".join(flags))
    command = [*PROGRAM, "--flagfile=flags.txt"]
    return lambda *more: subprocess.run([*command, *more], cwd=tmp_path, capture_output=True, text=True)


def test_a_flagfile_trains_and_a_low_verbosity_leaves_only_the_result(run):
    result = run("--verbosity=-1")
    assert (result.returncode, result.stderr) == (0, "")
    assert "on 37 images" in result.stdout


def test_a_mistake_shows_the_users_line_and_on_request_the_traceback(run):
    brief, full = (run("--config.loss.name=mine:slip", *more).stderr for more in ([], ["--verbosity=1"]))
    assert "return logits @ logits" in brief
    assert "Traceback" not in brief
    assert "Traceback" in full


def test_jax_debug_nans_names_the_users_line(run):
    result = run("--config.loss.name=mine:not_a_number", "--jax_debug_nans")
    assert result.returncode == 1
    assert "jnp.log(-jnp.abs(logits))" in result.stderr
    assert "invalid value (nan) encountered in log" in result.stderr


def test_jax_disable_jit_lets_the_users_code_see_values(run):
    result = run("--config.loss.name=mine:printing", "--config.train.batch_size=96", "--jax_disable_jit")
    assert result.returncode == 0, result.stderr
    assert "labels add up to 96" in result.stdout
