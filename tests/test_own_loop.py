import jax
import numpy as np
import pytest

import resflax
from tests.helpers import DATA, RANDOM, assert_close, complete, tiny


@pytest.mark.parametrize("more", [(), ("train.accumulate=2", "augment.mixup=0.5", "data.stream=True")])
def test_the_documented_loop_trains_as_train_does(tmp_path, more):
    config = tiny(*RANDOM, "schedule.name=cosine", "train.average=0.9", *more)
    task = resflax.build_task(config, DATA)
    state = resflax.init_state(task)
    for epoch in range(3):
        for batch in resflax.batches(task, epoch):
            state, _ = resflax.train_step(task, state, batch)
    summary = complete(config, tmp_path).summary
    classifier = resflax.to_classifier(task, state.eval_variables)
    assert_close(classifier.variables, resflax.load(tmp_path).variables, 1e-4)
    assert classifier.evaluate(*task.data.test)["loss"] == pytest.approx(summary["test_loss"], abs=1e-4)
    assert classifier.export(tmp_path / "own.onnx") < 1e-3


def test_a_step_takes_a_batch_of_your_own_and_works_within_jit():
    task = resflax.build_task(tiny(), DATA)
    state, batch = resflax.init_state(task), resflax.Batch(DATA["x_test"][:5], DATA["y_test"][:5])
    direct, jitted = (
        resflax.train_step(task, state, batch),
        jax.jit(resflax.train_step, static_argnums=0)(task, state, batch),
    )
    assert_close(direct, jitted, 1e-5)
    assert (int(state.step), int(direct[0].step)) == (0, 1)
    assert np.isfinite(direct[1]["loss"])
    with pytest.raises(resflax.UserError, match="class numbers from 0 to 2"):
        resflax.train_step(task, state, (batch.images, batch.labels + 1))
