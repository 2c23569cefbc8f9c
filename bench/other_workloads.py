"""More transformers and detectors, at odd batch sizes, to show how far the speed carries over.

They follow published architectures, with seeded weights.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from workloads import Workload, classifier, image, keep_variance, tokens


class MiniLM(nn.Module):
    """all-MiniLM-L6: a small BERT, and the mean of the tokens that are not padding."""

    def __init__(self) -> None:
        super().__init__()
        from transformers import BertConfig, BertModel  # noqa: PLC0415

        config = BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
        self.bert = BertModel(config, add_pooling_layer=False)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        mask = attention_mask[:, None, None, :].bool()
        states = self.bert(input_ids=input_ids, attention_mask=mask).last_hidden_state
        weights = attention_mask[..., None].to(states.dtype)
        return F.normalize((states * weights).sum(1) / weights.sum(1))


class WhisperEncoder(nn.Module):
    """Whisper-base on 30 seconds of sound."""

    def __init__(self) -> None:
        super().__init__()
        from transformers import WhisperConfig, WhisperModel  # noqa: PLC0415

        sizes: dict[str, Any] = {"d_model": 512, "encoder_layers": 6, "encoder_ffn_dim": 2048}
        config = WhisperConfig(**sizes, encoder_attention_heads=8, decoder_layers=0)
        self.encoder = WhisperModel(config).encoder

    def forward(self, features: Tensor) -> Tensor:
        return self.encoder(features).last_hidden_state


class DecoderBlock(nn.Module):
    def __init__(self, width: int = 768) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor, cache: Tensor) -> Tensor:
        q, k, v = self.project(x).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        seen = F.scaled_dot_product_attention(q, torch.cat([cache[0], k], 2), torch.cat([cache[1], v], 2))
        x = x + self.merge(seen.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt2Step(nn.Module):
    """GPT-2's logits for one token, given the keys and values of those before it."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(50257, 768), nn.Embedding(1024, 768)
        self.blocks = nn.ModuleList(DecoderBlock() for _ in range(12))
        self.norm = nn.LayerNorm(768)

    def forward(self, input_ids: Tensor, cache: Tensor) -> Tensor:
        x = self.words(input_ids) + self.places.weight[cache.shape[-2]]
        for layer, block in enumerate(self.blocks):
            x = block(x, cache[layer])
        return F.linear(self.norm(x), self.words.weight)


class Detr(nn.Module):
    """ResNet-50, and a transformer from its features to 100 objects. Positions are added only once."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            *list(classifier("resnet50")().children())[:-2], nn.Conv2d(2048, 256, 1)
        )
        self.positions = nn.Parameter(torch.randn(features, 256))
        self.queries = nn.Parameter(torch.randn(1, 100, 256))
        self.transformer = nn.Transformer(256, batch_first=True)
        self.head = nn.Linear(256, 96)

    def forward(self, x: Tensor) -> Tensor:
        features = self.backbone(x).flatten(2).transpose(1, 2) + self.positions
        return self.head(self.transformer(features, self.queries.expand(x.shape[0], -1, -1)))


def unit(inputs: int, outputs: int, taps: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, taps, stride, taps // 2), nn.SiLU())


class SplitBlock(nn.Module):
    """YOLOv8's C2f."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.split, self.join = unit(inputs, outputs), unit((2 + depth) * half, outputs)
        self.steps = nn.ModuleList(
            nn.Sequential(unit(half, half, 3), unit(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.split(x).chunk(2, 1))
        for step in self.steps:
            parts.append(parts[-1] + step(parts[-1]))
        return self.join(torch.cat(parts, 1))


class Yolo(nn.Module):
    """YOLOv8-s, with one head for boxes and classes."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = unit(3, 32, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(unit(width // 2, width, 3, 2), SplitBlock(width, width, depth))
            for width, depth in ((64, 1), (128, 2), (256, 2), (512, 1))
        )
        self.narrow, self.widen = unit(512, 256), unit(1024, 512)
        self.up = nn.ModuleList(SplitBlock(3 * width, width) for width in (256, 128))
        self.shrink = nn.ModuleList(unit(width, width, 3, 2) for width in (128, 256))
        self.down = nn.ModuleList(SplitBlock(3 * width, 2 * width) for width in (128, 256))
        self.heads = nn.ModuleList(
            nn.Sequential(unit(width, 128, 3), unit(128, 128, 3), nn.Conv2d(128, 84, 1))
            for width in (128, 256, 512)
        )
        keep_variance(self)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.stem(x)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        pooled = [self.narrow(levels.pop())]
        for _ in range(3):
            pooled.append(F.max_pool2d(pooled[-1], 5, 1, 2))
        coarse = [self.widen(torch.cat(pooled, 1))]
        for block in self.up:
            coarse.append(block(torch.cat([F.interpolate(coarse[-1], scale_factor=2), levels.pop()], 1)))
        maps = [coarse.pop()]
        for shrink, block in zip(self.shrink, self.down, strict=True):
            maps.append(block(torch.cat([shrink(maps[-1]), coarse.pop()], 1)))
        return torch.cat([head(y).flatten(2) for head, y in zip(self.heads, maps, strict=True)], 2)


OTHER_WORKLOADS = {
    "minilm-b7": Workload(MiniLM, tokens(7, 100)),
    "whisper-b3": Workload(WhisperEncoder, image(3, 80, 3000)),
    "gpt2step-b3": Workload(
        Gpt2Step, lambda: (torch.randint(50257, (3, 1)), torch.randn(12, 2, 3, 12, 255, 64))
    ),
    "detr-b3": Workload(lambda: Detr(15 * 20), image(3, 3, 480, 640)),
    "yolo-b5": Workload(Yolo, image(5, 3, 640, 640)),
}
