import dataclasses

import pytest

from resflax import hardware
from resflax.training import batches, streaming
from tests.helpers import RANDOM, complete, interrupt, stripes_folder, task_for, tiny, untimed

EVERYTHING = (
    *RANDOM,
    "augment.flip=alternate",
    "augment.mixup=0.5",
    "augment.cutmix=1",
    "train.accumulate=2",
    "test.mirror=True",
)


@pytest.mark.parametrize(("devices", "steps_between_waits"), [(1, 1), (2, 100)])
def test_a_streamed_run_that_is_interrupted_ends_as_one_from_memory(
    tmp_path, monkeypatch, devices, steps_between_waits
):
    monkeypatch.setattr(streaming, "CHUNK_BYTES", 4 * 16 * 8 * 8 * 3 // devices)  # Four of an epoch's six steps.
    device = dataclasses.replace(hardware.detect("float32"), steps_between_waits=steps_between_waits)
    monkeypatch.setattr(hardware, "detect", lambda *_: device)
    source, options = f"data.source={stripes_folder(tmp_path / 'photos')}", dict(data=None, devices=devices)
    held, streamed = (tiny(source, *EVERYTHING, f"data.stream={value}") for value in (False, True))
    assert [len(batches.first_chunk(task_for(config, **options)).images) for config in (held, streamed)] == [96, 8]
    for calls in (1, 4):
        interrupt(streamed, tmp_path / "streamed", calls, **options)
    expected = complete(held, tmp_path / "held", **options)
    assert untimed(complete(streamed, tmp_path / "streamed", **options)) == untimed(expected)


@pytest.mark.parametrize(("room", "streams"), [(8000, True), (9000, False)])
def test_data_streams_when_it_would_not_fit(monkeypatch, room, streams):
    device = dataclasses.replace(hardware.detect("float32"), data_bytes=room)
    monkeypatch.setattr(hardware, "detect", lambda *_: device)
    assert task_for(tiny()).streams == streams
