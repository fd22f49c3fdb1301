"""The launch files' own logic, with stand-ins for Slurm and for Python."""

import os
import shutil
import subprocess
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
