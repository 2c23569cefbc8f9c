"""More image networks, at 480p and 4K, to show how far the speed of the main workloads carries over.

They follow published architectures, with seeded weights. `temporalfix` is a trained model, read from
the folder that KILN_SHARED names.
"""

import itertools
import os
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from onnx_module import OnnxWorkload
from workloads import Workload, conv3, keep_variance


def warp(picture: Tensor, flow: Tensor) -> Tensor:
    _, _, height, width = picture.shape
    xs = torch.linspace(-1, 1, width, device=flow.device, dtype=flow.dtype).view(1, 1, width)
    ys = torch.linspace(-1, 1, height, device=flow.device, dtype=flow.dtype).view(1, height, 1)
    grid = torch.stack([xs + flow[:, 0] * (2 / (width - 1)), ys + flow[:, 1] * (2 / (height - 1))], -1)
    return F.grid_sample(picture, grid, padding_mode="border", align_corners=True)


def resize(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else F.interpolate(x, scale_factor=factor, mode="bilinear")


class FlowBlock(nn.Module):
    def __init__(self, inputs: int, width: int, scale: int) -> None:
        super().__init__()
        self.scale = scale
        self.down = nn.Sequential(
            nn.Conv2d(inputs, width // 2, 3, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(width // 2, width, 3, 2, 1),
            nn.LeakyReLU(0.2),
        )
        self.body = nn.ModuleList(conv3(width, width) for _ in range(8))
        self.gains = nn.Parameter(torch.rand(8, width, 1, 1))
        self.up = nn.Sequential(nn.ConvTranspose2d(width, 24, 4, 2, 1), nn.PixelShuffle(2))

    def forward(self, x: Tensor, flow: Tensor | None) -> tuple[Tensor, Tensor]:
        x = resize(x, 1 / self.scale)
        if flow is not None:
            x = torch.cat([x, resize(flow, 1 / self.scale) / self.scale], 1)
        x = self.down(x)
        for index, conv in enumerate(self.body):
            x = F.leaky_relu(conv(x) * self.gains[index] + x, 0.2)
        x = resize(self.up(x), self.scale)
        return x[:, :4] * self.scale, x[:, 4:5]


class Flow(nn.Module):
    """After RIFE 4.6: a frame between two, from flow refined at four scales."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            [FlowBlock(7, 192, 8), FlowBlock(12, 128, 4), FlowBlock(12, 96, 2), FlowBlock(12, 64, 1)]
        )

    def forward(self, x: Tensor) -> Tensor:
        flow, mask = self.blocks[0](x, None)
        for block in self.blocks[1:]:
            warped = [warp(x[:, :3], flow[:, :2]), warp(x[:, 3:6], flow[:, 2:])]
            flow_change, mask_change = block(torch.cat([*warped, x[:, 6:], mask], 1), flow)
            flow, mask = flow + flow_change, mask + mask_change
        share = mask.sigmoid()
        return warp(x[:, :3], flow[:, :2]) * share + warp(x[:, 3:6], flow[:, 2:]) * (1 - share)


def unpadded(*widths: int) -> list[nn.Module]:
    pairs = itertools.pairwise(widths)
    return [layer for pair in pairs for layer in (nn.Conv2d(*pair, 3), nn.LeakyReLU(0.1))]


class ChannelGate(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(nn.Conv2d(width, width // 8, 1), nn.ReLU(), nn.Conv2d(width // 8, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x * self[2](self[1](self[0](x.mean((2, 3), keepdim=True)))).sigmoid()


class Detour(nn.Module):
    """Adds to the cropped input what `layers` make of it at half the size."""

    def __init__(self, width: int, crop: int, *layers: nn.Module) -> None:
        super().__init__()
        self.crop = crop
        down, up = nn.Conv2d(width, width, 2, 2), nn.ConvTranspose2d(width, width, 2, 2)
        self.path = nn.Sequential(down, nn.LeakyReLU(0.1), *layers, up, nn.LeakyReLU(0.1))

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x, [-self.crop] * 4) + self.path(x)


class GatedUNet(nn.Module):
    """After Real-CUGAN 2x: two U-Nets of unpadded convolutions with channel gates."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Sequential(
            *unpadded(3, 32, 64),
            Detour(64, 4, *unpadded(64, 128, 64), ChannelGate(64)),
            *unpadded(64, 64),
            nn.ConvTranspose2d(64, 3, 4, 2, 3),
        )
        deepest = Detour(128, 4, *unpadded(128, 256, 128), ChannelGate(128))
        middle = [*unpadded(64, 64, 128), ChannelGate(128), deepest, *unpadded(128, 64, 64), ChannelGate(64)]
        self.second = nn.Sequential(
            *unpadded(3, 32, 64), Detour(64, 16, *middle), *unpadded(64, 64), nn.Conv2d(64, 3, 3)
        )
        keep_variance(self)

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(F.pad(x, [18] * 4, "reflect"))
        return self.second(x) + F.pad(x, [-20] * 4)


class WindowBlock(nn.Module):
    """Attention within 8x8 windows, which every second block shifts by half their size."""

    def __init__(self, width: int, heads: int, shift: int) -> None:
        super().__init__()
        self.heads, self.shift = heads, shift
        self.norm, self.qkv, self.out = (
            nn.LayerNorm(width),
            nn.Linear(width, 3 * width),
            nn.Linear(width, width),
        )
        self.bias = nn.Parameter(torch.randn(1, heads, 64, 64))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        _, height, width, channels = x.shape
        y = self.norm(x)
        if self.shift:
            y = y.roll((-self.shift, -self.shift), (1, 2))
        y = y.view(height // 8, 8, width // 8, 8, channels).transpose(1, 2).reshape(-1, 64, channels)
        q, k, v = self.qkv(y).view(-1, 64, 3, self.heads, channels // self.heads).permute(2, 0, 3, 1, 4)
        weights = (q * q.shape[-1] ** -0.5 @ k.transpose(-2, -1) + self.bias).softmax(-1)
        y = self.out((weights @ v).transpose(1, 2).reshape(-1, 64, channels))
        y = y.view(height // 8, width // 8, 8, 8, channels).transpose(1, 2).reshape(x.shape)
        x = x + (y.roll((self.shift, self.shift), (1, 2)) if self.shift else y)
        return x + self.mlp(x)


class WindowAttention(nn.Module):
    """After lightweight SwinIR 2x, with one of its four groups of six blocks."""

    def __init__(self, width: int = 60) -> None:
        super().__init__()
        self.first, self.after = conv3(3, width), conv3(width, width)
        self.blocks = nn.Sequential(*(WindowBlock(width, 6, index % 2 * 4) for index in range(6)))
        self.last = nn.Sequential(conv3(width, 12), nn.PixelShuffle(2))

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        return self.last(x + self.after(self.blocks(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)))


def smooth(channels: int, height: int, width: int) -> Callable[[], tuple[Tensor, ...]]:
    """Warping noise would turn the least error in a position into a wholly different pixel."""
    return lambda: (
        F.interpolate(torch.rand(1, channels, height // 32, width // 32), (height, width), mode="bilinear"),
    )


SHARED = Path(os.environ.get("KILN_SHARED", Path(__file__).resolve().parents[2] / "shared"))
TEMPORALFIX = SHARED / "models/temporalfix_s2_v1_op18_fp16.onnx"
# Multiples of 32, as the flow networks need.
SIZES = {"480p": (480, 864), "4k": (2176, 3840)}

IMAGE_WORKLOADS = {
    f"{name}-{label}": workload
    for label, size in SIZES.items()
    for name, workload in {
        "flow": Workload(Flow, smooth(7, *size)),
        "gated-unet": Workload(GatedUNet, smooth(3, *size)),
        "window-attention": Workload(WindowAttention, smooth(3, *size)),
        "temporalfix": OnnxWorkload.of(TEMPORALFIX, smooth(21, *size)),
    }.items()
}
