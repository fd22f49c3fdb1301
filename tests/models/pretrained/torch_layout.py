"""A tiny ResNet as PyTorch saves one, and its forward pass in NumPy, sharing no code with resflax."""

import numpy as np

from tests.helpers import naive_windows


def torch_resnet(bottleneck, blocks=(1, 1, 1, 1), widths=(4, 4, 6, 8)):
    random, weights = np.random.default_rng(0), {}

    def conv_and_norm(conv, norm, inputs, outputs, side):
        weights[f"{conv}.weight"] = random.normal(0, (2 / inputs / side**2) ** 0.5, (outputs, inputs, side, side))
        for name in ("weight", "bias", "running_mean", "running_var"):
            weights[f"{norm}.{name}"] = random.uniform(0.5, 1, outputs) - 0.7 * (name in ("bias", "running_mean"))
        weights[f"{norm}.num_batches_tracked"] = np.array(7)
        return outputs

    channels = conv_and_norm("conv1", "bn1", 3, widths[0], 7)
    for stage, (count, width) in enumerate(zip(blocks, widths, strict=True), 1):
        for index in range(count):
            block, inputs = f"layer{stage}.{index}", channels
            for n, shape in enumerate([(width, 1), (width, 3), (4 * width, 1)] if bottleneck else [(width, 3)] * 2, 1):
                channels = conv_and_norm(f"{block}.conv{n}", f"{block}.bn{n}", channels, *shape)
            if index == 0 and (stage > 1 or bottleneck):
                conv_and_norm(f"{block}.downsample.0", f"{block}.downsample.1", inputs, channels, 1)
    weights |= {"fc.weight": random.normal(size=(5, channels)), "fc.bias": random.normal(size=5)}
    return {name: array.astype(np.float32) for name, array in weights.items()}


def torch_forward(weights, pixels):
    def conv_and_norm(x, conv, norm, stride=1):
        w = weights[f"{conv}.weight"]
        side = w.shape[-1]
        x = naive_windows(
            x, (side, side), (stride, stride), [(side // 2,) * 2] * 2, lambda a: np.einsum("rsc,kcrs", a, w)
        )
        scale, bias, mean, variance = (
            weights[f"{norm}.{n}"] for n in ("weight", "bias", "running_mean", "running_var")
        )
        return (x - mean) / np.sqrt(variance + 1e-5) * scale + bias

    x = conv_and_norm((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], "conv1", "bn1", 2).clip(0)
    x = naive_windows(x, (3, 3), (2, 2), [(1, 1)] * 2, lambda a: a.max(axis=(0, 1)), -np.inf)
    for block in sorted({name[:8] for name in weights if name.startswith("layer")}):
        stride, convs = 1 + (block.endswith("0") and block != "layer1.0"), 2 + (f"{block}.conv3.weight" in weights)
        y = x
        for n in range(1, convs + 1):
            y = conv_and_norm(y.clip(0), f"{block}.conv{n}", f"{block}.bn{n}", stride if n == convs - 1 else 1)
        if f"{block}.downsample.0.weight" in weights:
            x = conv_and_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).clip(0)
    return x.mean(axis=(1, 2)) @ weights["fc.weight"].T + weights["fc.bias"]
