"""The wide ResNet, ConvNeXt and ViT in PyTorch, with the fused layers that it offers."""

import torch
from torch import nn
from torch.nn import functional as fn

from benchmarks.cases import CLASSES, Case


class WideBlock(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = nn.BatchNorm2d(inputs), nn.Conv2d(inputs, width, 3, stride, 1, bias=False)
        self.norm2, self.conv2 = nn.BatchNorm2d(width), nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.projection = nn.Conv2d(inputs, width, 1, stride, bias=False) if inputs != width else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        activated = self.norm1(x).relu_()
        y = self.conv2(self.norm2(self.conv1(activated)).relu_())
        return y.add_(self.projection(activated) if self.projection else x)


def wide_resnet(case: Case) -> nn.Module:
    layers, channels = nn.Sequential(nn.Conv2d(case.shape[-1], 16, 3, 1, 1, bias=False)), 16
    for width, stride in case.units():
        layers.append(WideBlock(channels, width, stride))
        channels = width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES)
    return nn.Sequential(layers, nn.BatchNorm2d(channels), nn.ReLU(True), *head)


class ChannelNorm(nn.LayerNorm):
    """With channels-last memory, the two permutations copy nothing."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def perceptron(width: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


class ConvNeXtBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise, self.perceptron = nn.Conv2d(width, width, 7, padding=3, groups=width), perceptron(width)
        self.scale = nn.Parameter(torch.full((width,), 1e-6))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.perceptron(self.depthwise(x).permute(0, 2, 3, 1))
        return x + (y * self.scale.to(y.dtype)).permute(0, 3, 1, 2)


def convnext(case: Case) -> nn.Module:
    channels = case.widths[0]
    layers = nn.Sequential(nn.Conv2d(case.shape[-1], channels, case.patch, case.patch), ChannelNorm(channels))
    for width, stride in case.units():
        if stride > 1:
            layers.extend([ChannelNorm(channels), nn.Conv2d(channels, width, 2, 2)])
        layers.append(ConvNeXtBlock(width))
        channels = width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(channels), nn.Linear(channels, CLASSES)
    return nn.Sequential(layers, *head)


class TransformerBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.qkv, self.output = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.perceptron = perceptron(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        x = x + self.output(fn.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.perceptron(x)


class ViT(nn.Module):
    def __init__(self, case: Case) -> None:
        super().__init__()
        (side, _, channels), (width,) = case.shape, case.widths
        self.stem = nn.Conv2d(channels, width, case.patch, case.patch)
        self.token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn((side // case.patch) ** 2, width))
        self.blocks = nn.Sequential(*(TransformerBlock(width) for _ in case.units()))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, CLASSES))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        patches = self.stem(x).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.token.expand(len(x), -1, -1), patches + self.positions], dim=1)
        return self.head(self.blocks(tokens.to(patches.dtype))[:, 0])


NETWORKS = {"wide": wide_resnet, "convnext": convnext, "vit": ViT}
