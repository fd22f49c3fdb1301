import json
import os
import subprocess

import numpy as np
import pytest
import safetensors.numpy

import resflax
from resflax.main import main
from tests.helpers import DATA, PROGRAM, complete, configured, interrupt, stripes_folder, task_for, tiny, untimed
from tests.models.pretrained.torch_layout import torch_resnet

SHORT = ("train.epochs=2", "train.batch_size=16", "precision=float32", "optimizer.learning_rate=0.005")
TWO_CLASSES = {name: array[DATA[f"y{name[1:]}"] > 0] for name, array in DATA.items()}


def finetune(source, *overrides):
    return configured("finetune", f"init_from={source}", *SHORT, *overrides)


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    complete(tiny(), folder)
    return folder


def changed(before, after):
    before, after = (resflax.load(folder).weights.arrays for folder in (before, after))
    return {name for name in before if not np.array_equal(before[name], after[name])}


def test_a_run_starts_from_an_earlier_body_and_a_head_of_zeros(earlier, tmp_path):
    config = finetune(earlier)
    start = resflax.init_state(task_for(config, TWO_CLASSES)).params["body"]
    np.testing.assert_array_equal(
        start["stem_conv"]["kernel"], resflax.load(earlier).params["body"]["stem_conv"]["kernel"]
    )
    np.testing.assert_array_equal(start["head"]["kernel"], np.zeros((8, 2)))
    whole = complete(config, tmp_path / "whole", TWO_CLASSES)
    assert whole.summary["test_accuracy"] > 0.9
    names = resflax.load(earlier).weights.arrays
    assert changed(earlier, tmp_path / "whole") == {name for name in names if name.startswith("params.")}
    interrupt(config, tmp_path / "parts", 3, data=TWO_CLASSES)
    assert untimed(complete(config, tmp_path / "parts", TWO_CLASSES)) == untimed(whole)


def test_a_frozen_body_keeps_its_weights_and_statistics_and_takes_a_folder_in_its_own_shape(earlier, tmp_path):
    resflax.load(earlier).export(tmp_path / "earlier.safetensors")
    source = f"data.source={stripes_folder(tmp_path / 'photos')}"
    config = finetune(tmp_path / "earlier.safetensors", source, "train.freeze=body", "test.preview=5")
    summary, history = resflax.train(config, tmp_path / "run")
    assert changed(earlier, tmp_path / "run") == {"params.body.head.kernel", "params.body.head.bias"}
    assert summary["test_accuracy"] > 0.9
    assert (summary["test_examples"], history[0]["test_accuracy"] * 5 % 1) == (37, 0)
    (tmp_path / "earlier.safetensors").unlink()
    (tmp_path / "run/details.npz").unlink()
    assert main(["report", f"--workdir={tmp_path}/run"]) == main(["evaluate", f"--workdir={tmp_path}/run"]) == 0
    assert "Confusion matrix" in (tmp_path / "run/report.html").read_text()


def test_other_weights_make_another_run(earlier, tmp_path):
    complete(tiny("seed=1"), tmp_path / "other")
    interrupt(finetune(earlier), tmp_path / "run", 0)
    with pytest.raises(resflax.UserError, match="the weights that it starts from has changed"):
        complete(finetune(tmp_path / "other"), tmp_path / "run")


def test_refusals(earlier, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "model.pth").write_bytes(b"\x80\x02 a pickle")
    safetensors.numpy.save_file({"blocks.0.weight": np.zeros(1)}, "vit.safetensors")
    interrupt(tiny(), "unfinished", 1)
    for config, message in [
        (
            finetune(earlier, "model.shortcuts=False"),
            "model.shortcuts is False in finetune, but .* was trained with True",
        ),
        (finetune("runs/frist"), "runs/frist does not exist"),
        (finetune("unfinished"), "has not finished"),
        (finetune("model.pth"), "Pickles are never loaded"),
        (finetune("vit.safetensors"), "Only timm's ResNets"),
    ]:
        with pytest.raises(resflax.UserError, match=message):
            resflax.train(config, "run", DATA)
    assert not (tmp_path / "run").exists()


def test_code_that_the_weights_name_is_imported_only_if_the_config_names_it_too(earlier, tmp_path):
    weights = resflax.load(earlier).weights
    (tmp_path / "a.safetensors").write_bytes(weights._replace(settings={"model.name": "os:abort"}).to_bytes())
    with pytest.raises(resflax.UserError, match=r"set model\.name=os:abort yourself"):
        resflax.train(finetune(tmp_path / "a.safetensors"), tmp_path / "run", DATA)


def test_weights_come_from_the_hub_once(tmp_path, hub):
    hub.files["/timm/tiny/resolve/main/model.safetensors"] = safetensors.numpy.save(torch_resnet(False))
    hub.files["/timm/tiny/resolve/main/config.json"] = json.dumps({"architecture": "resnet10"}).encode()
    hub.files["/timm/blur/resolve/main/config.json"] = json.dumps({"architecture": "resnetblur18"}).encode()
    script = (
        "import sys; from resflax.models.pretrained.hub import download; print(download(sys.argv[1]).stat().st_size)"
    )
    environment = os.environ | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path)}

    def download(name):
        return subprocess.run([PROGRAM[0], "-c", script, name], env=environment, capture_output=True, text=True)

    assert "timm/blur is a resnetblur18" in download("timm/blur").stderr
    assert "the Hugging Face hub did not give it" in download("timm/none").stderr
    size = download("timm/tiny").stdout
    assert int(size) == len(hub.files["/timm/tiny/resolve/main/model.safetensors"])
    hub.files.clear()
    assert download("timm/tiny").stdout == size
