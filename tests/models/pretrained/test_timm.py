import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import resflax
from resflax import hardware
from resflax.models.build import build_network
from resflax.models.weights import by_name, shaped_like
from resflax.runs.finetuning import Pretrained
from tests.helpers import assert_close
from tests.models.pretrained.torch_layout import torch_forward, torch_resnet


def our_logits(path, pixels, classes):
    pretrained = Pretrained(str(path))
    network = build_network(
        pretrained.with_architecture(resflax.default_config()).model, classes, hardware.detect().exact_ops, jnp.float32
    )
    shapes = jax.eval_shape(lambda: network.init(jax.random.key(0), pixels, False))
    assert by_name(shapes).keys() == pretrained.arrays.keys()
    return jax.jit(network.apply, static_argnums=2)(shaped_like(shapes, pretrained.arrays), pixels, False)


@pytest.mark.parametrize(("bottleneck", "blocks"), [(False, (1, 1, 1, 1)), (True, (1, 1, 2, 1))])
def test_a_network_in_pytorchs_layout_computes_the_same(tmp_path, bottleneck, blocks):
    weights, pixels = (
        torch_resnet(bottleneck, blocks),
        np.random.default_rng(0).integers(256, size=(2, 64, 45, 3), dtype=np.uint8),
    )
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    assert_close(our_logits(tmp_path, pixels, 5), torch_forward(weights, pixels), 1e-4)


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k"])
def test_logits_match_timms(name):
    """Optional. It needs timm, and TIMM_WEIGHTS to name a folder that holds NAME/model.safetensors."""
    path = Path(os.environ.get("TIMM_WEIGHTS", ""), name, "model.safetensors")
    if not path.exists():
        pytest.skip(f"TIMM_WEIGHTS has no {name}")
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    model = timm.create_model(name, checkpoint_path=path).eval()
    blobs = np.random.default_rng(0).integers(256, size=(8, 14, 14, 3), dtype=np.uint8)
    pixels = blobs.repeat(16, axis=1).repeat(16, axis=2)
    inputs = (pixels / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    expected = model(torch.tensor(inputs).float().permute(0, 3, 1, 2)).detach().numpy()
    error = np.abs(our_logits(path, pixels, 1000) - expected).max()
    print(f"{name}: {error:.1e}")
    assert error < 1e-4
