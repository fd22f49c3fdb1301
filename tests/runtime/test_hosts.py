"""Two real processes on loopback."""

import os
import signal
import socket
import subprocess

import pytest

from resflax.main import main
from tests.helpers import PROGRAM, assert_close, on_disk, saved_state, stripes_folder, tiny_flags, untimed

EPOCHS = "train.epochs=15"


@pytest.fixture
def start(tmp_path):
    started = []

    def start(name, *overrides, second=(), program=PROGRAM):
        """The first is placed by flags and the second by its environment. Only the first can reach the folder."""
        with socket.create_server(("127.0.0.1", 0)) as server:
            address = f"127.0.0.1:{server.getsockname()[1]}"
        command = [*program, *tiny_flags(tmp_path, *overrides)]
        first = [f"--workdir={tmp_path / name}", f"--coordinator={address}", "--processes=2", "--process-id=0"]
        place = {"JAX_COORDINATOR_ADDRESS": address, "JAX_NUM_PROCESSES": "2", "JAX_PROCESS_ID": "1"}
        environment = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
        environment["JAX_PLATFORMS"] = "cpu"
        pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        started.append(subprocess.Popen([*command, *first], env=environment, **pipes))
        started.append(
            subprocess.Popen([*command, f"--workdir={tmp_path}/unused", *second], env=environment | place, **pipes)
        )
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def ends(pair):
    """Each process's status, output and log."""
    outputs = [process.communicate(timeout=200) for process in pair]
    return [process.returncode for process in pair], *zip(*outputs, strict=True)


def wait_for(process, text):
    assert any(text in line for line in iter(process.stderr.readline, ""))


def test_two_processes_survive_a_signal_and_a_death_and_end_as_if_undisturbed(start, tmp_path):
    statuses, outputs, logs = ends(start("whole", EPOCHS))
    assert statuses == [0, 0], logs
    assert "on 2 x CPU (2 processes)" in logs[0]
    assert ["Test accuracy" in output for output in outputs] == [True, False]
    assert logs[1] == ""

    pair = start("pieces", EPOCHS)
    wait_for(pair[0], "train loss")
    pair[1].send_signal(signal.SIGTERM)
    statuses, _, logs = ends(pair)
    assert statuses == [75, 75], logs
    assert f"saved at step {saved_state(tmp_path / 'pieces')['step']}." in logs[1]

    pair = start("pieces", EPOCHS, "checkpoint.every_seconds=0")
    wait_for(pair[0], "Resuming")
    pair[1].kill()
    statuses, _, logs = ends(pair)
    assert statuses[0] not in (0, 2, 75)

    assert ends(start("pieces", EPOCHS))[0] == [0, 0]
    assert untimed(on_disk(tmp_path / "pieces")) == untimed(on_disk(tmp_path / "whole"))
    assert not (tmp_path / "unused").exists()

    assert main([f"--workdir={tmp_path}/alone", *tiny_flags(tmp_path, EPOCHS)]) == 0
    assert_close(*(on_disk(tmp_path / name).history[0]["train_loss"] for name in ("whole", "alone")), 1e-4)


COUNTING = """
import os, sys
from resflax.data.files.undecoded import Undecoded
from resflax.main import main
crop, log = Undecoded.crop, os.open(f"{sys.argv[1]}/read-{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
Undecoded.crop = lambda *args: os.write(log, b"%d " % args[1]) and crop(*args)
main(sys.argv[2:])
"""


def test_two_processes_each_read_half_of_the_files_and_see_the_batches_that_one_does(start, tmp_path):
    settings = f"data.source={stripes_folder(tmp_path / 'photos')}", "data.cache=False", "augment.resized_crop=0.5"
    settings += ("train.epochs=1",)
    statuses, _, logs = ends(start("two", *settings, program=(PROGRAM[0], "-c", COUNTING, str(tmp_path))))
    assert statuses == [0, 0], logs
    first, second = (file.read_text().split() for file in tmp_path.glob("read-*"))
    assert (len(first), len(second), len({*first, *second})) == (48, 48, 96)
    assert main([f"--workdir={tmp_path}/one", *tiny_flags(tmp_path, *settings)]) == 0
    assert_close(*(saved_state(tmp_path / name) for name in ("one", "two")), 1e-3)


def test_processes_with_different_settings_are_both_refused(start):
    statuses, _, logs = ends(start("run", second=["--config.seed=1"]))
    assert statuses == [2, 2]
    assert "seed was 0 and is now 1" in logs[1]
