"""The launch files' own logic, with stand-ins for Slurm and for Python."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from resflax.cli.flags import parse_flags

LAUNCH = Path(__file__).parents[1] / "launch"
pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")


def program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/bash\n{body}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("srun", "environment", "status", "requeued"),
    [
        ("exit 0", {}, 0, ""),
        ("exit 2", {}, 2, ""),
        ("exit 137", {}, 137, "requeue 7\n"),
        ("exit 1", {"SLURM_RESTART_COUNT": "3"}, 1, ""),
        ("exit 69", {"SLURM_RESTART_COUNT": "3"}, 69, "requeue 7\n"),
        ("[[ $JAX_PLATFORMS == cuda,cpu ]]", {}, 0, ""),
        ("exit 75", {}, 75, "requeue 7\n"),
        ("exit 75", {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "3"}, 75, "requeue 7_3\n"),
        ("exit 75", {"SLURM_RESTART_COUNT": "100"}, 75, ""),
        ("kill -TERM $PPID; exit 75", {}, 75, ""),
    ],
)
def test_slurm_requeues_a_job_that_saved_unless_it_was_cancelled(tmp_path, srun, environment, status, requeued):
    program(tmp_path / "srun", f'[[ ${{@: -1}} == "--config=a b" ]] || exit 99\n{srun}')
    program(tmp_path / "scontrol", 'echo "$@"')
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"} | environment
    result = subprocess.run(
        ["bash", LAUNCH / "slurm.sh", "--config=a b"], env=environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (status, requeued)


@pytest.mark.parametrize(
    ("nodes", "place"), [(["127.0.0.1"], (None, 1, None)), (["127.0.0.1", "127.0.0.2"], ("127.0.0.1:8476", 2, 1))]
)
def test_skypilot_passes_the_config_and_the_place_and_keeps_runs_in_the_bucket(tmp_path, nodes, place):
    script = yaml.safe_load((LAUNCH / "sky.yaml").read_text())["run"].replace("/bucket", f"{tmp_path}/bucket")
    program(tmp_path / "resflax-env/bin/python", 'printf "%s\\n" "${@:3}"')
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "CONFIG": "resnet20",
        "OVERRIDES": "--config.seed=1 --config.model.widths=(8,16,32)",
        "SKYPILOT_NODE_IPS": "\n".join(nodes),
        "SKYPILOT_NUM_NODES": str(len(nodes)),
        "SKYPILOT_NODE_RANK": str(len(nodes) - 1),
    }
    for _ in ("first", "after a restart"):
        output = subprocess.check_output(["bash", "-c", script], env=environment, cwd=tmp_path, text=True)
    flags = parse_flags(output.splitlines())
    assert (flags.config, flags.overrides) == ("resnet20", {"seed": "1", "model.widths": "(8,16,32)"})
    assert (flags.coordinator, flags.processes, flags.process_id) == place
    assert (tmp_path / "runs").resolve() == tmp_path / "bucket/runs"


@pytest.mark.parametrize(
    ("cards", "extra"),
    [
        ("580.65.06, 9.0", "cuda"),
        ("535.104.05, 8.0", "cuda12"),
        ("590.1, 10.0\n590.1, 7.0", "cuda12"),
        ("590.1, 12.0", "cuda"),
    ],
)
def test_make_picks_cuda_12_for_an_older_driver_or_card(tmp_path, cards, extra):
    program(tmp_path / "nvidia-smi", f"echo '{cards}'")
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = ["make", "--dry-run", "train", f"VENV={tmp_path}/venv"]
    assert f"--extra={extra}\n" in subprocess.check_output(command, env=environment, cwd=LAUNCH.parent, text=True)


def test_a_gpu_that_cannot_be_used_is_refused_before_any_download(tmp_path):
    """JAX skips CUDA on a machine with no card, so this tells it that there is one. No card can be used here."""
    script = "import jax._src.hardware_utils as h; h.has_visible_nvidia_gpu = lambda: True\n"
    script += "import resflax.main; exit(resflax.main.main())"
    environment = os.environ | {"JAX_PLATFORMS": "cuda,cpu", "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(
        [sys.executable, "-c", script, "--config=resnet30"],
        env=environment,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    assert "or else the `cuda12` extra" in result.stderr.splitlines()[-1]
