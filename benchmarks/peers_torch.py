"""The zoo's networks in PyTorch, written as their users write them."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

TIMM = {
    "dinov2_small": "vit_small_patch14_dinov2",
    "convnext_tiny": "convnext_tiny",
    "efficientnet_b0": "efficientnet_b0",
    "mobilenetv3_large": "mobilenetv3_large_100",
    "mobilenetv4_small": "mobilenetv4_conv_small",
}


def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


def norm_relu(channels: int) -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


def classifier(channels: int, classes: int) -> nn.Sequential:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


class DenseLayer(nn.Module):
    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(norm_relu(inputs), conv(inputs, growth, 3))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.branch(x)], dim=1)


class PreBottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.stride, self.missing = stride, 4 * width - inputs
        self.branch = nn.Sequential(
            *(norm_relu(inputs), conv(inputs, width, 1, stride)),
            *(norm_relu(width), conv(width, width, 3)),
            *(norm_relu(width), conv(width, 4 * width, 1)),
        )

    def forward(self, x: Tensor) -> Tensor:
        y = self.branch(x)
        if self.stride > 1:
            x = F.avg_pool2d(x, 2)
        return y + (F.pad(x, (0, 0, 0, 0, 0, self.missing)) if self.missing else x)


class ChannelConv(nn.Module):
    """Three depthwise convolutions."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.outputs = n = channels - 2
        self.taps = nn.ModuleList(
            nn.Conv2d(n, n, size, padding=size // 2, groups=n, bias=False) for _ in range(3)
        )

    def forward(self, x: Tensor) -> Tensor:
        first, second, third = (tap(x[:, i : i + self.outputs]) for i, tap in enumerate(self.taps))
        return first + second + third


Blocks = list[tuple[nn.Module, int]]  # each block with its output width


def densenet40() -> Blocks:
    blocks, width = [], 16
    for block in range(3):
        layers: list[nn.Module] = [conv(3, 16, 3)]
        if block:
            layers = [norm_relu(width), conv(width, width, 1), nn.AvgPool2d(2)]
        layers += [DenseLayer(width + 12 * i, 12) for i in range(12)]
        width += 144
        blocks.append((nn.Sequential(*layers), width))
    return blocks


def preresnet29() -> Blocks:
    blocks = []
    for inputs, width in (16, 16), (64, 32), (128, 64):
        stem = [conv(3, 16, 3)] if width == 16 else []
        first = PreBottleneck(inputs, width, 1 if stem else 2)
        rest = [PreBottleneck(4 * width, width, 1) for _ in range(2)]
        blocks.append((nn.Sequential(*stem, first, *rest), 4 * width))
    return blocks


def cic3d(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, size, outputs in (3, 5, 96), (96, 5, 192), (192, 3, classes):
        if layers:
            layers += [nn.MaxPool2d(3, 2, 1), nn.Dropout(0.5)]
        layers += [conv(inputs, 224, size), norm_relu(224), ChannelConv(224, 5), norm_relu(222)]
        layers += [conv(222, outputs, 1), norm_relu(outputs)]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten())


class Wsms(nn.Module):
    """Three stages, whose convolutions are tied to the first stage's."""

    def __init__(self, copies: list[Blocks], channels: int, classes: int) -> None:
        super().__init__()
        stages = [blocks[: len(blocks) - i] for i, blocks in enumerate(copies)]
        self.stages = nn.ModuleList(nn.Sequential(*(b for b, _ in stage)) for stage in stages)
        for stage in self.stages[1:]:
            for name, module in stage.named_modules():
                if isinstance(module, nn.Conv2d):
                    module.weight = self.stages[0].get_submodule(name).weight
        width = sum(stage[-1][1] for stage in stages)
        self.head = nn.Sequential(
            *(norm_relu(width), conv(width, channels, 1)),
            *(norm_relu(channels), classifier(channels, classes)),
        )

    def forward(self, x: Tensor) -> Tensor:
        maps = [stage(F.avg_pool2d(x, 2**i) if i else x) for i, stage in enumerate(self.stages)]
        return self.head(torch.cat(maps, dim=1))


def create_model(name: str, classes: int) -> nn.Module:
    if name == "cic3d":
        return cic3d(classes)
    if name in TIMM:
        import timm

        size = {"img_size": 224} if "dinov2" in name else {}
        return timm.create_model(TIMM[name], num_classes=classes, **size)
    backbone = {"wsms_densenet40_k12": densenet40, "wsms_preresnet29": preresnet29}[name]
    return Wsms([backbone() for _ in range(3)], 128, classes)
