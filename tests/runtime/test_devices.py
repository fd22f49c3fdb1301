"""One process with one, two and four devices."""

import dataclasses
import re

import jax
import numpy as np
import pytest

from benchmarks.gpu_program.hlo import collectives
from resflax import UserError
from resflax.runtime.devices import on_host
from resflax.training.batches import first_chunk
from resflax.training.compiled import program_text, take_steps
from resflax.training.initialize import init_state
from tests.helpers import RANDOM, assert_close, complete, interrupt, saved_state, task_for, tiny

pytestmark = pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")
CONFIG = tiny(*RANDOM)


def one_step(count, config):
    task = task_for(config, devices=count)
    return task, on_host(take_steps(task, init_state(task), first_chunk(task), range(1)))


@pytest.mark.parametrize("count", [2, 4])
def test_more_devices_take_the_same_step(count):
    """After one step the momentum is the gradient, and the running statistics are those of the global batch."""
    assert_close(one_step(count, CONFIG)[1], one_step(1, CONFIG)[1], 1e-5)


@pytest.mark.parametrize(
    "extra",
    [(), ("gradients=manual", "train.accumulate=2", "augment.mixup=1", "augment.rotate=9", "train.scales=0.75")],
    ids=["plain", "everything"],
)
def test_only_sums_travel_between_devices_and_never_images(extra):
    task, state = one_step(4, tiny(*RANDOM, *extra))
    program = program_text(task)
    sent = {kind: sum(sizes) for kind, sizes in collectives(program).items()}
    assert sent.pop("collective-permute", 0) <= 4  # Mixup passes one index to the next device.
    assert sent.keys() == {"all-reduce"}
    weights = sum(weight.nbytes for weight in jax.tree.leaves(state.variables["params"]))
    assert weights * 0.9 < sent["all-reduce"] < weights * 1.2
    convolved = {int(batch) for batch in re.findall(r"f32\[(\d+),[68],[68],4\]", program)}
    assert 16 not in convolved != set()


def test_streamed_mixup_sends_one_image_to_the_next_device():
    task = dataclasses.replace(task_for(tiny("augment.mixup=1"), devices=4), streams=True)
    sent = collectives(program_text(task))
    assert sent.keys() == {"all-reduce", "collective-permute"}
    assert max(sent["collective-permute"]) <= task.data.train.images[0].size * 4


def test_statistics_by_device_give_the_gradient_of_a_batch_taken_in_parts():
    (task, apart), (_, parts) = (
        one_step(2, tiny("train.sync_statistics=False")),
        one_step(1, tiny("train.accumulate=2")),
    )
    assert_close(apart.params, parts.params, 1e-5)
    assert not np.allclose(
        apart.params["body"]["stem_conv"]["kernel"],
        one_step(2, tiny())[1].params["body"]["stem_conv"]["kernel"],
        atol=1e-4,
    )
    assert len(collectives(program_text(task))["all-reduce"]) <= 3


def test_every_test_image_counts_once_on_four_devices():
    one, four = (task_for(CONFIG, devices=count) for count in (1, 4))
    weights = on_host(init_state(one).variables)
    assert_close(*(task.evaluator.logits(weights, task.splits["test"].images) for task in (four, one)), 1e-5)


@pytest.mark.parametrize(("first", "then"), [(4, 1), (1, 4)])
def test_a_run_resumes_on_another_number_of_devices(tmp_path, first, then):
    complete(CONFIG, tmp_path / "whole", devices=1)
    interrupt(CONFIG, tmp_path / "moved", 9, devices=first)
    assert 6 < saved_state(tmp_path / "moved")["step"] < 18
    assert complete(CONFIG, tmp_path / "moved", devices=then).summary["devices"] == then
    assert_close(saved_state(tmp_path / "moved"), saved_state(tmp_path / "whole"), 1e-3)


def test_a_batch_that_does_not_divide_is_refused():
    with pytest.raises(UserError, match=r"is 18, which does not divide among 4 devices\. Set it to 16 or 20"):
        task_for(tiny("train.batch_size=18"), devices=4)


def test_bytes_are_read_from_single_and_combined_collectives():
    program = """%a = (f32[3,4]{1,0}, /*index=1*/bf16[8]{0}) all-reduce(%x, %y), channel_id=1
    ROOT %b = u8[2,5]{1,0} all-gather-start(%all-reduce.1)
    %c = f32[9]{0} add(%all-reduce.2, %all-reduce.3)"""
    assert collectives(program) == {"all-reduce": [48 + 16], "all-gather": [10]}
    assert collectives("%d = f32[] all-reduce(%x)") == {"all-reduce": [4]}
