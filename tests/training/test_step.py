import dataclasses
import functools
import re
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from resflax import hardware
from resflax.data.arrays import from_arrays
from resflax.errors import UserError
from resflax.models.weights import shaped_like
from resflax.runtime.devices import on_host
from resflax.runtime.memory import explaining_exhaustion
from resflax.training import packing
from resflax.training.batches import first_chunk, shuffled_order
from resflax.training.compiled import compile_steps, fetch_and_step, take_steps, trace_steps
from resflax.training.evaluation import Evaluator, Metrics
from resflax.training.flops import count_flops
from resflax.training.initialize import init_state, reset_metrics, state_shapes
from resflax.training.task import make_task
from tests.helpers import DATA, RANDOM, assert_close, complete, configured, saved_state, stripes, task_for, tiny


def gpu(capability="9.0", **options):
    device = types.SimpleNamespace(device_kind="H100", platform="gpu", compute_capability=capability, memory_stats=dict)
    return hardware.accelerator(device, **options)


def task_on(device, config, data=DATA):
    return make_task(config, from_arrays(data), device=device)


def advance(task, count, state=None):
    state = state or init_state(task)
    return take_steps(task, state, first_chunk(task), range(int(state.step), int(state.step) + count))


def after(steps, *overrides, device=None):
    return advance(task_on(device or hardware.detect("float32"), tiny(*overrides)), steps)


GPU = gpu()
UNNORMALISED = ("model.name=cnn", "model.depth=20")


def test_an_epoch_uses_no_example_twice_and_each_epoch_differs():
    first, second = (np.array(shuffled_order(0, epoch, 50, 8)) for epoch in (0, 1))
    assert first.shape == (6, 8)
    assert len(set(first.flat)) == len(set(second.flat)) == 48
    assert set(first.flat) != set(second.flat)


def test_every_way_of_finding_gradients_takes_the_same_steps():
    expected = after(3, "gradients=autodiff", *RANDOM)
    assert_close(after(3, "gradients=manual", *RANDOM), expected, 1e-4)
    assert_close(after(3, "gradients=auto", *RANDOM), expected, 1e-4)


@pytest.mark.parametrize("steps_between_waits", [1, 100])
def test_a_batch_taken_in_parts_gives_the_same_steps(steps_between_waits):
    device = dataclasses.replace(hardware.detect("float32"), steps_between_waits=steps_between_waits)
    whole, parts = (after(3, *UNNORMALISED, f"train.accumulate={count}", device=device) for count in (1, 4))
    assert int(parts.step) == 3
    assert_close(parts._replace(accumulated=None), whole, 1e-5)


def test_the_average_follows_the_weights_with_a_decay_that_warms_up():
    task = task_on(hardware.detect("float32"), tiny("train.average=0.2"))
    state = init_state(task)
    expected = on_host(state.variables)
    for decay in (0, 1 / 11, 2 / 12, 0.2, 0.2):
        state = advance(task, 1, state)
        expected = optax.incremental_update(on_host(state.variables), expected, 1 - decay)
    assert_close(state.eval_variables, expected, 1e-6)
    assert_close(state.eval_variables["constants"], state.variables["constants"], 0)


@pytest.mark.parametrize("parts", [1, 2])
def test_queued_steps_still_name_the_one_whose_loss_is_not_finite(parts):
    task = task_on(GPU, tiny(*RANDOM, "optimizer.learning_rate=1e30", f"train.accumulate={parts}"))
    state, steps = init_state(task), 0
    while np.isfinite(state.metric_sums["loss"]):
        state, steps = advance(task, 1, state), steps + 1
    assert int(advance(task, 50).step) == steps < 50


def test_a_step_that_cannot_fit_is_refused_with_the_accumulation_that_would():
    def compiled(memory, *overrides):
        config = tiny("model.widths=64,64", "train.batch_size=48", *overrides)
        task = task_on(dataclasses.replace(hardware.detect("float32"), memory=memory), config)
        compile_steps(task)
        return task

    sizes = trace_steps(compiled(None))[0].compile().memory_analysis()
    memory = sizes.argument_size_in_bytes + sizes.temp_size_in_bytes * 2 // 3
    with pytest.raises(UserError, match=r"at batch 48 needs .* Set train\.accumulate=") as refusal:
        compiled(memory)
    compiled(memory, re.search(r"train\.accumulate=\d+", str(refusal.value))[0])
    with pytest.raises(UserError, match=r"Lower model\.widths"):
        compiled(1000)


def test_running_out_of_memory_on_the_device_says_what_to_change():
    with pytest.raises(UserError, match=r"(?s)ran out of memory.*train\.accumulate"), explaining_exhaustion():
        jnp.zeros((2**25, 2**25)).block_until_ready()


def test_xla_knows_the_options_for_deterministic_kernels_and_several_hosts(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    device = gpu(deterministic=True)
    assert device.compiler_options == {"xla_gpu_deterministic_ops": True, "xla_gpu_shard_autotuning": False}
    assert device.jit(jnp.negative)(1) == -1
    assert GPU.compiler_options == {}


def test_queued_steps_give_the_same_bits_however_they_are_split_and_donate_their_state():
    task = task_on(GPU, tiny(*RANDOM))
    start = init_state(task)
    whole = advance(task, 6, start)
    split = advance(task, 1, advance(task, 5))
    assert int(whole.step) == 6
    assert_close(split, whole, 0)
    assert all(weight.is_deleted() for weight in jax.tree.leaves(start.variables["params"]))
    assert {weight.dtype for weight in jax.tree.leaves(whole.variables)} == {np.dtype("float32")}


@pytest.mark.parametrize(
    "config",
    [
        ("resnet30", "model.blocks=1,1,1,1"),
        ("resnet20", "gradients=manual", "model.depth=8"),
        ("mnist_cnn",),
        ("mnist_convnet",),
        ("cifar10_fast",),
        ("resnet18", "data.stream=True", "model.block=bottleneck", "model.depth=14"),
    ],
    ids=str,
)
def test_the_gpu_step_lowers_for_cuda_in_bfloat16(config):
    large = {name: x.repeat(2, 1).repeat(2, 2) if x.ndim == 4 else x for name, x in stripes().items()}
    task = task_on(GPU, configured(*config, "train.batch_size=16"), large)
    step = GPU.jit(functools.partial(fetch_and_step, task), donate_argnums=0)
    text = jax.export.export(step, platforms=["cuda"])(state_shapes(task), first_chunk(task), task.hyper).mlir_module()
    assert "callback" not in text
    assert all("xbf16>" in line for line in text.splitlines() if "stablehlo.convolution" in line)


@pytest.mark.parametrize(
    "settings",
    [
        ("optimizer.name=adamw", "optimizer.weight_decay=0.1", "train.average=0.9", "train.accumulate=2"),
        ("optimizer.name=muon", "optimizer.groups={'*.bias': {'rate_scale': 0}}", "model.conv_bias=True"),
    ],
    ids=["as one vector", "by layer"],
)
def test_a_packed_state_takes_the_steps_of_a_plain_one(settings, monkeypatch):
    for name in ("SMALL", "SMALL_PARAMETER"):  # So that there are large arrays too.
        monkeypatch.setattr(packing, name, 200)
    packed = GPU.with_precision("float32")
    plain = dataclasses.replace(packed, packs_state=False, fastest={})
    assert_close(*(on_host(after(2, *RANDOM, *settings, device=device)) for device in (packed, plain)), 2e-3)
    task = task_on(packed, tiny(*settings))
    state = on_host(advance(task, 1))
    assert_close(packing.unpack(task, packing.pack(task, state)), state, 0)
    assert len(jax.tree.leaves(packing.pack(task, state))) < len(jax.tree.leaves(state)) / 2


def test_seed_rate_and_length_are_not_compiled_in():
    def program(*changes):
        task = task_on(hardware.detect(), tiny("schedule.name=cosine", *RANDOM, *changes))
        return (
            jax.jit(functools.partial(fetch_and_step, task))
            .lower(state_shapes(task), first_chunk(task), task.hyper)
            .as_text()
        )

    assert program() == program("seed=5", "optimizer.learning_rate=0.3", "train.epochs=9")


@pytest.mark.parametrize("batch_size", [1, 10, 37, 128])
def test_every_test_image_counts_once(batch_size):
    device, data = hardware.detect("float32"), stripes()
    task = task_on(device, tiny())
    variables, images, labels = init_state(task).variables, data["x_test"], data["y_test"]
    logits = jax.jit(lambda: task.network.apply(variables, images, False))()
    evaluator = Evaluator(task.network, device, task.devices, batch_size)
    from_host, from_device = (evaluator.logits(variables, x).mean for x in (images, task.devices.put(images)))
    np.testing.assert_array_equal(from_host, from_device)
    score = Metrics.of(from_host, labels)
    assert score.accuracy == np.mean(np.array(logits).argmax(axis=1) == labels)
    assert score.loss == pytest.approx(
        float(optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()), 1e-5
    )


def test_older_gpus_stay_in_float32():
    assert GPU.dtype == jnp.bfloat16
    assert gpu("7.5").dtype == jnp.float32


def test_test_time_augmentation_averages_six_views_and_is_shown_beside_the_plain_score(tmp_path):
    config = tiny("test.mirror=True", "test.shift=1")
    summary, history = complete(config, tmp_path)
    task = task_for(config)
    variables = shaped_like({"variables": state_shapes(task).variables}, saved_state(tmp_path))["variables"]
    padded = np.pad(DATA["x_test"], [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
    views = np.concatenate([padded[:, i : i + 8, i : i + 8][:, :, ::way] for i in range(3) for way in (1, -1)])
    logits = np.asarray(jax.jit(lambda: task.network.apply(variables, views, False))()).reshape(6, 37, 3)
    assert (summary["test_loss"], summary["test_accuracy"]) == pytest.approx(
        Metrics.of(logits.mean(axis=0), DATA["y_test"]), 1e-4
    )
    assert summary["test_accuracy_without_tta"] == history[-1]["test_accuracy"]
    assert (
        f"with test-time augmentation and {history[-1]['test_accuracy']:.2%} without"
        in (tmp_path / "report.html").read_text()
    )


def test_scales_share_the_epochs_end_on_the_last_and_count_in_the_flops():
    def task(epochs):
        return task_for(
            tiny(
                "model.name=cnn",
                "model.depth=20",
                "model.widths=4",
                "model.global_pool=avg",
                "train.scales=0.5,1",
                f"train.epochs={epochs}",
            )
        )

    assert [[phase.scale for phase in task(epochs).phases()] for epochs in (1, 4)] == [[1], [0.5, 0.5, 1, 1]]
    small, full = (2 * (side * side * 9 * 4 + 4 * 3) for side in (4, 8))
    assert count_flops(task(4), 4, 37) == 3 * 96 * 2 * (small + full) + 37 * full


def test_a_model_that_needs_one_size_is_told_how_to_take_scales():
    with pytest.raises(UserError, match=r"fails at 0\.5 in train\.scales.*model\.global_pool"):
        trace_steps(task_for(tiny(*UNNORMALISED, "train.scales=0.5,1")))


def test_mixup_trains_on_both_labels():
    """Were only the first label used, the loss could fall to zero. Blended labels keep it near their entropy."""
    state = after(60, "augment.mixup=100")
    task = task_on(hardware.detect("float32"), tiny("augment.mixup=100"))
    last = advance(task, 6, reset_metrics(task, state))
    assert 0.35 < float(last.metric_sums["loss"]) / 96 < 0.65


@pytest.mark.parametrize("activation", ["silu", "gelu"])
@pytest.mark.parametrize("gradients", ["auto", "manual"])
def test_an_activation_straight_after_a_convolution_is_compiled_right(activation, gradients):
    """XLA's oneDNN pass would hand the backward this activation's output in place of its input."""
    settings = (*UNNORMALISED, "model.conv_bias=True", f"model.activation={activation}", f"gradients={gradients}")
    plain = dataclasses.replace(hardware.detect("float32"), compiler_options={})
    assert_close(on_host(after(1, *settings).variables), on_host(after(1, *settings, device=plain).variables), 1e-5)
