import json
import os
import re
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import resflax
from resflax.main import main
from resflax.models.block import ResidualBlock
from resflax.models.pretrained.timm import description
from resflax.runs.announcement import announce
from tests.helpers import DATA, assert_close, configured
from tests.models.pretrained.torch_layout import torch_forward, torch_resnet
from tests.models.pretrained.torch_modern import convnext_forward, torch_convnext, torch_vit, vit_forward


def saved(folder, weights, side=None, **config):
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    if side:
        described = {"architecture": "resnet18", "pretrained_cfg": {"input_size": [3, side, side]} | config}
        (folder / "config.json").write_text(json.dumps(described))
    return folder


@pytest.mark.parametrize(
    ("make", "forward"),
    [
        (lambda: torch_resnet(False), torch_forward),
        (lambda: torch_resnet(True, (1, 1, 2, 1)), torch_forward),
        (torch_convnext, convnext_forward),
        (torch_vit, vit_forward),
    ],
    ids=["resnet", "bottleneck", "convnext", "vit"],
)
def test_a_network_in_pytorchs_layout_computes_the_same(tmp_path, make, forward):
    weights, pixels = make(), np.random.default_rng(0).integers(256, size=(2, 36, 36, 3), dtype=np.uint8)
    assert_close(resflax.load(saved(tmp_path, weights, 36)).logits(pixels), forward(weights, pixels), 1e-4)


def test_a_published_model_predicts_as_it_is_with_its_own_crop_and_imagenets_names(tmp_path, capsys):
    weights = torch_resnet(False) | {"fc.weight": np.zeros((1000, 8), "f"), "fc.bias": np.eye(1000, dtype="f")[1]}
    saved(tmp_path, weights, 32, crop_pct=0.8, interpolation="bicubic")
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(50, 101, 3), dtype=np.uint8))
    photo.save(tmp_path / "photo.png")
    assert main(["predict", f"--workdir={tmp_path}", f"{tmp_path}/photo.png"]) == 0
    assert '"goldfish, Carassius auratus"' in capsys.readouterr().out
    classifier, by_hand = resflax.load(tmp_path), photo.resize((80, 40), Image.Resampling.BICUBIC).crop((24, 4, 56, 36))
    assert_close(classifier.features(photo), classifier.features(np.asarray(by_hand)), 0)


def test_features_are_the_heads_input_or_a_layers_output_and_floats_are_not_rounded(tmp_path):
    classifier = resflax.load(saved(tmp_path, torch_resnet(False), 32))
    floats, head = np.random.default_rng(0).random((3, 32, 32, 3), np.float32), classifier.params["body"]["head"]
    embedding, last = classifier.features(floats), classifier.features(floats, "stage4_block1")
    exact = jax.jit(lambda: classifier.network.apply(classifier.variables, 255 * floats, False))()
    assert_close(embedding @ head["kernel"] + head["bias"], exact, 1e-5)
    assert_close(last.mean(axis=(1, 2)), embedding, 1e-5)
    larger = floats[:1].repeat(2, 1).repeat(2, 2)
    assert 0 < np.abs(classifier.features(larger * 0.9999) - classifier.features(larger)).max() < 1e-3
    with pytest.raises(resflax.UserError, match=r"no layer stage4_blok1.*body\.stage4_block1"):
        classifier.features(floats, "stage4_blok1")


def test_a_vit_with_no_head_gives_features_and_takes_another_size(tmp_path):
    weights = {name: x for name, x in torch_vit().items() if not name.startswith("head")}
    weights["pos_embed"][0, 1:] = np.arange(9).repeat(8).reshape(9, 8) // 3  # Each row of patches has its number.
    classifier = resflax.load(saved(tmp_path, weights, 36))
    assert classifier.features(DATA["x_test"][:2]).shape == (2, 8)
    with pytest.raises(resflax.UserError, match="trained with no classes"):
        classifier.predict(DATA["x_test"][:2])
    config = configured("finetune", f"init_from={tmp_path}", "data.image_size=60,24", "train.scales=0.5,1")
    positions = resflax.init_state(resflax.build_task(config, DATA)).params["body"]["embedding"]["positions"]
    expected = Image.fromarray(np.float32([[0] * 3, [1] * 3, [2] * 3])).resize((2, 5), Image.Resampling.BICUBIC)
    assert_close(positions[..., 0], np.asarray(expected), 1e-5)


class Gated(ResidualBlock):
    def join(self, x, branch, train, activated=None):
        return super().join(x, self.layers.scale(1.0, "gate")(branch), train, activated)


def test_weights_load_into_a_block_of_the_users_and_the_head_can_stay(tmp_path, capsys):
    original = resflax.load(saved(tmp_path, torch_resnet(True), 32))
    data = DATA | {"class_names": np.array(["4", "0", "2"])}
    config = configured("finetune", f"init_from={tmp_path}", "train.keep_head=True")
    config.model.block = Gated
    task = resflax.build_task(config, data)
    announce(task, tmp_path)
    assert re.search(
        r"Matched: \*\.conv1 \(4\).*\nStarting fresh: \*\.gate \(4\)\.\nLeft out: nothing", capsys.readouterr().err
    )
    started, images = resflax.to_classifier(task, resflax.init_state(task).variables), task.data.test.images[:4]
    assert_close(started.logits(images), original.logits(images)[:, [4, 0, 2]], 1e-5)
    with pytest.raises(resflax.UserError, match="no one match for class 'cat'"):
        resflax.build_task(config, DATA | {"class_names": np.array(["4", "cat", "2"])})


@pytest.mark.parametrize(
    ("config", "is_read"),
    [
        *(({"architecture": name}, True) for name in ("resnet101d", "seresnext50_32x4d", "wide_resnet50_2")),
        *(
            ({"architecture": name}, True)
            for name in ("convnext_nano", "vit_large_patch14_dinov2", "vit_base_patch32_384")
        ),
        *(({"architecture": name}, False) for name in ("resnet50_gn", "convnext_tiny_hnf", "convnextv2_atto")),
        *(({"architecture": name}, False) for name in ("vit_base_patch16_clip_224", "vit_giant_patch14_dinov2")),
        ({"architecture": "vit_base_patch16_224", "global_pool": "avg"}, False),
        ({"architecture": "resnet50", "model_args": {"global_pool": "avg", "drop_path_rate": 0.1}}, True),
        ({"architecture": "resnet50", "model_args": {"global_pool": "max"}}, False),
        ({"architecture": "vit_base_patch16_224", "model_args": {"img_size": [112, 448]}}, False),
        ({"architecture": "resnet50", "model_args": {"act_layer": "silu"}}, False),
        ({"architectures": ["ResNetForImageClassification"]}, False),
    ],
    ids=str,
)
def test_other_networks_are_refused_by_their_description_alone(tmp_path, config, is_read):
    (tmp_path / "config.json").write_text(json.dumps(config))
    if is_read:
        assert description(tmp_path / "config.json", "it")["input_size"] == (3, 224, 224)
    else:
        with pytest.raises(resflax.UserError, match="Only timm's ResNets"):
            description(tmp_path / "config.json", "it")


@pytest.mark.skipif("TIMM_WEIGHTS" not in os.environ, reason="optional: docs/finetuning.md says how to run it")
@pytest.mark.parametrize(
    "name",
    [
        *("resnet18.a1_in1k", "resnet50.a1_in1k", "resnet50d.ra2_in1k", "convnext_atto.d2_in1k"),
        *(
            "convnext_tiny.fb_in22k_ft_in1k",
            "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
            "vit_small_patch14_dinov2.lvd142m",
        ),
        *("seresnext26d_32x4d", "wide_resnet50_2", "resnet18d", "vit_small_patch32_224"),
    ],
)
def test_outputs_match_timms(name, tmp_path):
    """A name with no tag gets random weights. The others need TIMM_WEIGHTS/NAME, with the hub's two files."""
    timm, torch, folder = (
        pytest.importorskip("timm"),
        pytest.importorskip("torch"),
        Path(os.environ["TIMM_WEIGHTS"], name),
    )
    blobs = np.random.default_rng(0).integers(256, size=(15, 21, 3), dtype=np.uint8)
    photo = Image.fromarray(blobs).resize((500, 333), Image.Resampling.BICUBIC)

    def prepared(model):
        return timm.data.create_transform(**timm.data.resolve_model_data_config(model))(photo)[None]

    if "." in name:
        model = timm.create_model(name, checkpoint_path=folder / "model.safetensors").eval()
    else:
        torch.manual_seed(0)
        model, folder = timm.create_model(name, **{"zero_init_last": False} if "res" in name else {}), tmp_path
        torch.optim.swa_utils.update_bn([prepared(model)], model)  # So that the outputs have a trained model's size.
        timm.models.save_for_hf(model.eval(), folder, safe_serialization=True)
    with torch.no_grad():
        expected = model(prepared(model)).numpy()
    classifier = resflax.load(folder)
    error = np.abs((classifier.logits if classifier.class_names else classifier.features)(photo) - expected).max()
    print(f"{name}: {error:.1e}")
    assert error < 1e-4
