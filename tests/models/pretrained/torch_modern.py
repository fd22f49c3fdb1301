"""A tiny ConvNeXt and ViT as timm saves them, and their forward passes in NumPy, sharing no code with resflax."""

import numpy as np
import scipy.special

from tests.helpers import naive_windows


def random_weights(shapes):
    """Give each layer in `shapes` a weight and a bias."""
    random = np.random.default_rng(0)
    weights = {f"{name}.weight": random.normal(0, np.prod(shape[1:]) ** -0.5, shape) for name, shape in shapes.items()}
    weights |= {f"{name}.bias": random.normal(0, 0.3, shape[0]) for name, shape in shapes.items()}
    return {name: array.astype(np.float32) for name, array in weights.items()}


def linear(weights, name, x):
    return x @ weights[f"{name}.weight"].reshape(-1, x.shape[-1]).T + weights[f"{name}.bias"]


def norm(weights, name, x):
    z = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
    return z * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def patches(weights, name, x):
    w = weights[f"{name}.weight"]
    return (
        naive_windows(x, w.shape[2:], w.shape[2:], "valid", lambda a: np.einsum("rsc,kcrs", a, w))
        + weights[f"{name}.bias"]
    )


def perceptron(weights, block, x):
    hidden = linear(weights, f"{block}.mlp.fc1", x)
    return linear(weights, f"{block}.mlp.fc2", hidden * scipy.special.ndtr(hidden))


def standardized(pixels):
    return (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]


def torch_convnext():
    shapes = {"stem.0": (6, 3, 4, 4), "stem.1": (6,), "head.norm": (6,), "head.fc": (5, 6)}
    for stage in range(4):
        block = {"conv_dw": (6, 1, 7, 7), "norm": (6,), "mlp.fc1": (24, 6, 1, 1), "mlp.fc2": (6, 24, 1, 1)}
        shapes |= {f"stages.{stage}.blocks.0.{name}": shape for name, shape in block.items()}
        shapes |= {f"stages.{stage}.downsample.0": (6,), f"stages.{stage}.downsample.1": (6, 6, 2, 2)} if stage else {}
    return random_weights(shapes) | {f"stages.{n}.blocks.0.gamma": np.linspace(-1, 1, 6, dtype="f") for n in range(4)}


def convnext_forward(weights, pixels):
    x = norm(weights, "stem.1", patches(weights, "stem.0", standardized(pixels)))
    for stage in range(4):
        if stage:
            x = patches(weights, f"stages.{stage}.downsample.1", norm(weights, f"stages.{stage}.downsample.0", x))
        block = f"stages.{stage}.blocks.0"
        w = weights[f"{block}.conv_dw.weight"][:, 0]
        y = naive_windows(x, (7, 7), (1, 1), "same", lambda a, w=w: np.einsum("rsc,crs->c", a, w))
        y = perceptron(weights, block, norm(weights, f"{block}.norm", y + weights[f"{block}.conv_dw.bias"]))
        x = x + weights[f"{block}.gamma"] * y
    return linear(weights, "head.fc", norm(weights, "head.norm", x.mean(axis=(1, 2))))


def torch_vit():
    block = {
        "norm1": (8,),
        "attn.qkv": (24, 8),
        "attn.proj": (8, 8),
        "norm2": (8,),
        "mlp.fc1": (32, 8),
        "mlp.fc2": (8, 32),
    }
    shapes = {f"blocks.{n}.{name}": shape for n in range(2) for name, shape in block.items()}
    weights = random_weights(shapes | {"patch_embed.proj": (8, 3, 12, 12), "norm": (8,), "head": (5, 8)})
    tokens = np.random.default_rng(1).normal(size=(1, 11, 8)).astype("f")
    return weights | {"cls_token": tokens[:, :1].copy(), "pos_embed": tokens[:, 1:].copy()}


def vit_forward(weights, pixels):
    x = patches(weights, "patch_embed.proj", standardized(pixels)).reshape(len(pixels), -1, 8)
    x = np.concatenate([weights["cls_token"].repeat(len(x), 0), x], axis=1) + weights["pos_embed"]
    for block in ("blocks.0", "blocks.1"):
        q, k, v = np.split(linear(weights, f"{block}.attn.qkv", norm(weights, f"{block}.norm1", x)), 3, axis=-1)
        x = x + linear(weights, f"{block}.attn.proj", scipy.special.softmax(q @ k.swapaxes(1, 2) / 8**0.5, -1) @ v)
        x = x + perceptron(weights, block, norm(weights, f"{block}.norm2", x))
    return linear(weights, "head", norm(weights, "norm", x[:, 0]))
