import numpy as np
import pytest

import resflax
from resflax.config.loading import checked, flatten, shipped_configs, unread
from tests.helpers import configured


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("data.train_size", "1_000", 1000),
        ("model.depth", "56", 56),
        ("model.widths", "(8, 16, 32)", (8, 16, 32)),
        ("model.widths", "[8,16,32]", (8, 16, 32)),
        ("model.widths", "8", (8,)),
        ("model.shortcuts", "false", False),
        ("data.test_size", "none", None),
        ("optimizer.learning_rate", "1", 1.0),
        ("optimizer.learning_rate", "3e-4", 3e-4),
        ("optimizer.options", "{'nesterov': True}", {"nesterov": True}),
        ("data.source", "my data, v2.npz", "my data, v2.npz"),
        ("data.source", "2024", "2024"),
    ],
)
def test_overrides(key, text, value):
    found = flatten(configured("resnet20", f"{key}={text}"))[key]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.epoch=3", r"no setting train\.epoch\. Did you mean train\.epochs\?"),
        ("learning_rate=3", r"Did you mean optimizer\.learning_rate\?"),
        ("train=3", "no setting train"),
        ("train.epochs=0", "train.epochs is 0, but must be a whole number from 1"),
        ("train.epochs=2.5", "must be a whole number"),
        ("train.epochs=True", "must be a whole number"),
        ("seed=4294967296", "must be a whole number from 0 to 2,147,483,647"),
        ("optimizer.learning_rate=1e999", "must be a number above 0"),
        ("precision=float16", "must be one of auto, float32, bfloat16"),
        ("optimizer.name=adamm", "one of sgd, adam, adamw, muon, or an import path"),
        ("model.shortcuts=no", "must be True or False"),
        ("model.widths=()", "a tuple of 1 or more"),
        ("model.depth=21", r"6n\+2 layers: 8, 14, 20, 26"),
        ("model.blocks=1,1,1", "exactly one of model.depth and model.blocks"),
        ("model.widths=32,16,8", "Set model.projection=True"),
        ("model.pool=avg", "model.pool only applies to model.name=cnn"),
        ("model.options.width=3", "only applies to a model or block of your own"),
        ("schedule.peak=0.5", "only applies to schedule.name=one_cycle"),
    ],
)
def test_mistakes_are_named(setting, message):
    with pytest.raises(resflax.UserError, match=message):
        configured("resnet20", setting)


def test_configs_are_independent_and_take_numpy_numbers():
    config = resflax.get_config()
    config.seed, config.optimizer.options["b1"] = np.int64(3), 0.5
    assert type(checked(config).seed) is int
    assert resflax.get_config().optimizer.options == {}


def test_shipped_configs_are_found_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(shipped_configs()) >= 9
    for name in shipped_configs():
        assert checked(resflax.get_config(name)) == checked(resflax.get_config(f"configs/{name}.py"))
    for missing in ("mine/resnet20.py", "resnet20.py", "configs/resnet20.old"):
        with pytest.raises(resflax.UserError, match=f"no config {missing}"):
            resflax.get_config(missing)


def test_settings_left_over_from_the_base_config_are_listed_and_not_refused():
    assert unread(configured("quickstart", "model.name=cnn")).keys() == {"model.depth", "model.stem_stride"}
    assert [name for name in shipped_configs() if unread(configured(name))] == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = (", "never closed"),
        ("x = 1", r"must define get_config\(\)"),
        ("import resflax\ndef get_config():\n    resflax.default_config().train.epoch = 1", 'Did you mean "epochs"'),
    ],
)
def test_a_broken_config_file_is_explained_in_a_line(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(resflax.UserError, match=message) as refusal:
        resflax.get_config(tmp_path / "mine.py")
    assert "\n" not in str(refusal.value)
