"""Exports a published model with dynamic axes: exports.py NAME dynamo|torchscript trained|seeded FOLDER

It needs PyTorch, but not kiln. With seeded weights it needs no network either. FOLDER gets model.onnx, and
inputs0.npz and inputs1.npz, whose shapes differ from each other and from those that were traced.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import timm
import torch
import transformers as hf
from torch import nn

BATCH = {0: "batch"}
TOKENS = {0: "batch", 1: "length"}


@dataclass
class Export:
    model: nn.Module
    # Takes the model and the inputs by name, and gives the outputs by name.
    call: Callable
    # Takes 0, 1 or 2, and gives the inputs of that size by name. Size 2 is traced.
    inputs: Callable
    axes: dict = field(default_factory=dict)


class Positional(nn.Module):
    def __init__(self, export):
        super().__init__()
        self.model, self.call, self.names = export.model, export.call, list(export.inputs(2))

    def forward(self, *inputs):
        return tuple(self.call(self.model, dict(zip(self.names, inputs, strict=True))).values())


def load(kind, name, config, trained):
    return kind.from_pretrained(name, dtype=torch.float32) if trained else kind(config)


def pictures(batch, height, width):
    """Smooth shapes with some grain, scaled as classifiers take them."""
    coarse = nn.functional.interpolate(torch.randn(batch, 3, 9, 9), (height, width), mode="bicubic")
    return coarse + 0.1 * torch.randn(batch, 3, height, width)


def tokens(batch, length):
    """The last sequence of several is padded."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:][-1:, length * 2 // 3 :] = 0
    return {"input_ids": torch.randint(1000, 5000, (batch, length)), "attention_mask": mask}


def logits(model, inputs):
    return {"logits": model(**inputs).logits}


def resnet50(trained):
    model = timm.create_model("resnet50.a1_in1k", pretrained=trained, zero_init_last=False)
    if not trained:
        for block in model.modules():
            if isinstance(block, timm.models.resnet.Bottleneck):
                nn.init.constant_(block.bn3.weight, 0.2)
    sizes = [(1, 224, 224), (3, 160, 200), (2, 256, 288)]
    return Export(
        model,
        lambda model, inputs: {"logits": model(inputs["pixels"])},
        lambda size: {"pixels": pictures(*sizes[size])},
        {"pixels": {0: "batch", 2: "height", 3: "width"}},
    )


def vit(trained):
    config = hf.ViTConfig(num_labels=1000)
    return Export(
        load(hf.ViTForImageClassification, "google/vit-base-patch16-224", config, trained),
        logits,
        lambda size: {"pixel_values": pictures([1, 3, 2][size], 224, 224)},
        {"pixel_values": BATCH},
    )


def text_encoder(model, call):
    sizes = [(1, 17), (3, 100), (2, 24)]
    return Export(
        model, call, lambda size: tokens(*sizes[size]), {"input_ids": TOKENS, "attention_mask": TOKENS}
    )


def bert(trained):
    return text_encoder(
        load(hf.BertForMaskedLM, "google-bert/bert-base-uncased", hf.BertConfig(), trained), logits
    )


def minilm(trained):
    config = hf.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    model = load(hf.BertModel, "sentence-transformers/all-MiniLM-L6-v2", config, trained)
    return text_encoder(model, lambda model, inputs: {"states": model(**inputs).last_hidden_state})


def detr(trained):
    def call(model, inputs):
        result = model(**inputs)
        return {"logits": result.logits, "boxes": result.pred_boxes}

    config = hf.DetrConfig(num_labels=91, backbone_config=hf.ResNetConfig(out_features=["stage4"]))
    model = load(hf.DetrForObjectDetection, "facebook/detr-resnet-50", config, trained)
    sizes = [(1, 320, 416), (2, 250, 200), (2, 256, 288)]
    return Export(
        model,
        call,
        lambda size: {"pixel_values": pictures(*sizes[size])},
        {"pixel_values": {0: "batch", 2: "height", 3: "width"}},
    )


def t5(trained):
    def inputs(size):
        batch, length, written = [(1, 17, 1), (3, 60, 9), (2, 24, 5)][size]
        return tokens(batch, length) | {"decoder_input_ids": tokens(batch, written)["input_ids"]}

    return Export(
        load(hf.T5ForConditionalGeneration, "google-t5/t5-small", hf.T5Config(), trained),
        lambda model, inputs: logits(model, inputs | {"use_cache": False}),
        inputs,
        {"input_ids": TOKENS, "attention_mask": TOKENS, "decoder_input_ids": {0: "batch", 1: "written"}},
    )


def whisper(trained):
    return load(hf.WhisperForConditionalGeneration, "openai/whisper-tiny", hf.WhisperConfig(), trained)


def whisper_encoder(trained):
    return Export(
        whisper(trained).model.encoder,
        lambda model, inputs: {"states": model(**inputs).last_hidden_state},
        lambda size: {"input_features": 0.3 * pictures([1, 3, 2][size], 80, 3000)[:, 0]},
        {"input_features": BATCH},
    )


def whisper_decoder(trained):
    def call(model, inputs):
        return {"logits": model.proj_out(model.model.decoder(**inputs, use_cache=False).last_hidden_state)}

    def inputs(size):
        batch, length = [(1, 1), (3, 21), (2, 5)][size]
        return tokens(batch, length) | {"encoder_hidden_states": torch.randn(batch, 1500, 384)}

    return Export(
        whisper(trained),
        call,
        inputs,
        {"input_ids": TOKENS, "attention_mask": TOKENS, "encoder_hidden_states": BATCH},
    )


def decoder_with_cache(model, heads, width):
    """Input past.N.key comes back, longer, as output present.N.key."""
    parts = [
        f"{layer}.{part}" for layer in range(model.config.num_hidden_layers) for part in ("key", "value")
    ]

    def call(model, inputs):
        cache = hf.DynamicCache()
        for layer in range(len(parts) // 2):
            cache.update(inputs[f"past.{layer}.key"], inputs[f"past.{layer}.value"], layer)
        given = {name: inputs[name] for name in ("input_ids", "attention_mask", "position_ids")}
        outputs = logits(model, given | {"past_key_values": cache, "use_cache": True})
        grown = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
        return outputs | {f"present.{part}": tensor for part, tensor in zip(parts, grown, strict=True)}

    def inputs(size):
        batch, past, length = [(1, 0, 7), (3, 20, 1), (2, 5, 3)][size]
        return {
            "input_ids": tokens(batch, length)["input_ids"],
            "attention_mask": torch.ones(batch, past + length, dtype=torch.int64),
            "position_ids": torch.arange(past, past + length).repeat(batch, 1),
        } | {f"past.{part}": torch.randn(batch, heads, past, width) for part in parts}

    axes = {"input_ids": TOKENS, "attention_mask": {0: "batch", 1: "total"}, "position_ids": TOKENS}
    return Export(model, call, inputs, axes | {f"past.{part}": {0: "batch", 2: "past"} for part in parts})


def distilgpt2(trained):
    model = load(hf.GPT2LMHeadModel, "distilbert/distilgpt2", hf.GPT2Config(n_layer=6), trained)
    return decoder_with_cache(model, 12, 64)


def small_llama(_trained):
    """Always seeded: it is here for its rotary angles, RMS norms and grouped queries."""
    config = hf.LlamaConfig(
        vocab_size=5000,
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=8192,
        initializer_range=0.08,
    )
    return decoder_with_cache(hf.LlamaForCausalLM(config), 2, 64)


MODELS = [resnet50, vit, bert, minilm, detr, t5, whisper_encoder, whisper_decoder, distilgpt2, small_llama]


def save(export, exporter, folder):
    module = Positional(export).eval().requires_grad_(False)
    traced = export.inputs(2)
    if exporter.startswith("dynamo"):
        dynamic = tuple(dict.fromkeys(export.axes[name], torch.export.Dim.DYNAMIC) for name in traced)
        options = {"dynamo": True, "dynamic_shapes": (dynamic,), "external_data": False, "verbose": False}
    else:
        options = {"dynamo": False, "dynamic_axes": export.axes}
    torch.onnx.export(
        module,
        tuple(traced.values()),
        folder / "model.onnx",
        input_names=list(traced),
        output_names=list(export.call(export.model, traced)),
        opset_version=23 if exporter == "dynamo23" else 18,
        **options,
    )
    for size in (0, 1):
        np.savez(folder / f"inputs{size}.npz", **{name: x.numpy() for name, x in export.inputs(size).items()})


def main(name, exporter, weights, folder):
    torch.manual_seed(0)
    save({make.__name__: make for make in MODELS}[name](weights == "trained"), exporter, folder)


if __name__ == "__main__":
    main(*sys.argv[1:4], Path(sys.argv[4]))
