import jax
import jax.numpy as jnp
import numpy as np

from resflax.analysis.saliency import grad_cam
from resflax.inference.features import outputs_by_layer
from resflax.models.build import build_network
from resflax.ops.rules import Ops
from tests.helpers import DATA, assert_close, tiny


def test_before_a_pooled_dense_head_grad_cam_is_the_class_activation_map():
    """That is Zhou et al.'s map: the last feature maps, weighted by the head's column for the class."""
    network, images, classes = build_network(tiny().model, 3, Ops(), jnp.float32), DATA["x_test"][:6], np.arange(6) % 3

    @jax.jit
    def run():
        variables = network.init(jax.random.key(1), images, False)
        maps = outputs_by_layer(network, variables, images)["body.stage2_block1"]
        return grad_cam(network, variables, images, classes), maps, variables["params"]["body"]["head"]["kernel"]

    found, maps, head = jax.device_get(run())
    expected = np.einsum("nhwc,cn->nhw", maps, head[:, classes]).clip(0)
    assert found.max() == 1
    assert_close(found, expected / expected.max(axis=(1, 2), keepdims=True).clip(1e-30), 1e-5)
