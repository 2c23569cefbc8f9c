"""Exports one of many architectures at a tiny width, always with seeded weights. Used as exports.py is."""

import sys
from pathlib import Path

import timm
import torch
import torchvision
import transformers as hf
from exports import BATCH, TOKENS, Export, decoder_with_cache, pictures, save
from torch import nn
from torch.nn import functional
from torchvision.models import detection, optical_flow

PICTURE = {0: "batch", 2: "height", 3: "width"}
ANY_SIZE = [(1, 64, 96), (3, 128, 64), (2, 96, 128)]
ONE_SIZE = [(1, 64, 64), (3, 64, 64), (2, 64, 64)]
LAYERS = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = {**LAYERS, "vocab_size": 200, "initializer_range": 0.1}
CACHED = {**TEXT, "vocab_size": 5000, "num_key_value_heads": 2, "tie_word_embeddings": True}


def numbered(results):
    """Every tensor in a model's results, under a name."""
    leaves = torch.utils._pytree.tree_leaves(results)
    return {f"y{i}": leaf for i, leaf in enumerate(x for x in leaves if isinstance(x, torch.Tensor))}


def positional(model, inputs):
    return numbered(model(*inputs.values()))


def by_name(*outputs, **settings):
    return lambda model, inputs: numbered([getattr(model(**inputs, **settings), name) for name in outputs])


def on_pictures(model, sizes=ANY_SIZE, call=positional):
    axes = BATCH if sizes is ONE_SIZE else PICTURE
    return Export(model, call, lambda size: {"pixel_values": pictures(*sizes[size])}, {"pixel_values": axes})


def words(size):
    batch, length = [(1, 9), (3, 37), (2, 12)][size]
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:][-1:, length * 2 // 3 :] = 0
    return {"input_ids": torch.randint(3, 199, (batch, length)), "attention_mask": mask}


def on_words(model, call=None):
    call = call or by_name("last_hidden_state")
    return Export(model, call, words, {"input_ids": TOKENS, "attention_mask": TOKENS})


def on_sound(model):
    sizes = [(1, 1600), (3, 2333), (2, 2000)]
    return Export(
        model,
        by_name("last_hidden_state"),
        lambda size: {"input_values": torch.randn(sizes[size])},
        {"input_values": TOKENS},
    )


def swin():
    settings = {"embed_dim": 16, "depths": (2, 2), "num_heads": (2, 4), "window_size": 4, "img_size": 64}
    return on_pictures(timm.models.SwinTransformer(num_classes=10, **settings), ONE_SIZE)


def swin2_upscaler():
    config = hf.Swin2SRConfig(embed_dim=16, depths=[2], num_heads=[2], window_size=4, image_size=16)
    sizes = [(1, 16, 24), (2, 32, 12), (2, 20, 28)]
    return on_pictures(hf.Swin2SRForImageSuperResolution(config), sizes, by_name("reconstruction"))


def convnext2():
    settings = {"depths": (1, 1, 1, 1), "dims": (8, 16, 24, 32), "use_grn": True, "ls_init_value": None}
    return on_pictures(timm.models.ConvNeXt(num_classes=10, **settings))


def mobilevit():
    widths = {"hidden_sizes": [16, 16, 24], "neck_hidden_sizes": [8, 8, 8, 16, 16, 24, 32]}
    model = hf.MobileViTModel(hf.MobileViTConfig(image_size=64, initializer_range=0.2, **widths))
    return on_pictures(model, ONE_SIZE, by_name("pooler_output"))


def segformer():
    config = hf.SegformerConfig(
        hidden_sizes=[8, 16, 20, 32], depths=[1] * 4, decoder_hidden_size=16, initializer_range=0.1
    )
    return on_pictures(hf.SegformerForSemanticSegmentation(config), call=by_name("logits"))


def depth_anything():
    backbone = hf.Dinov2Config(
        **LAYERS | {"num_hidden_layers": 4},
        image_size=64,
        patch_size=16,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    config = hf.DepthAnythingConfig(
        backbone_config=backbone,
        patch_size=16,
        reassemble_hidden_size=32,
        neck_hidden_sizes=[8, 8, 16, 16],
        fusion_hidden_size=16,
        head_hidden_size=8,
        initializer_range=0.15,
        depth_estimation_type="metric",
    )
    return on_pictures(hf.DepthAnythingForDepthEstimation(config), call=by_name("predicted_depth"))


def xcit():
    settings = {"embed_dim": 32, "depth": 2, "num_heads": 4, "cls_attn_layers": 1}
    return on_pictures(timm.models.Xcit(num_classes=10, **settings))


def shufflenet():
    return on_pictures(torchvision.models.ShuffleNetV2([2, 2, 1], [8, 20, 36, 44, 32], num_classes=10))


def deberta():
    settings = {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]}
    return on_words(hf.DebertaV2Model(hf.DebertaV2Config(**TEXT, **settings, max_position_embeddings=64)))


def modern_bert():
    special = dict.fromkeys(["pad", "bos", "eos", "cls", "sep"], 1)
    special = {f"{name}_token_id": code for name, code in special.items()}
    return on_words(hf.ModernBertModel(hf.ModernBertConfig(**TEXT, **special, local_attention=8)))


def bloom():
    model = hf.BloomModel(hf.BloomConfig(vocab_size=200, hidden_size=32, n_head=4, initializer_range=0.1))
    return on_words(model, by_name("last_hidden_state", use_cache=False))


def qwen3():
    return decoder_with_cache(hf.Qwen3ForCausalLM(hf.Qwen3Config(**CACHED, head_dim=16)), 2, 16)


def gemma2():
    config = hf.Gemma2Config(**CACHED, head_dim=8, sliding_window=6, attn_implementation="eager")
    return decoder_with_cache(hf.Gemma2ForCausalLM(config), 2, 8)


def mamba():
    config = hf.MambaConfig(vocab_size=200, hidden_size=16, state_size=4, num_hidden_layers=1)
    return Export(
        hf.MambaModel(config),
        by_name("last_hidden_state", use_cache=False),
        lambda size: {"input_ids": torch.randint(200, ([1, 3, 2][size], 6))},
        {"input_ids": BATCH},
    )


def clip():
    vision = {**LAYERS, "image_size": 64, "patch_size": 16}
    text = {**LAYERS, "vocab_size": 200, "bos_token_id": 1, "eos_token_id": 2}
    return Export(
        hf.CLIPModel(hf.CLIPConfig(text_config=text, vision_config=vision, projection_dim=16)),
        by_name("text_embeds", "image_embeds"),
        lambda size: words(size) | {"pixel_values": pictures(size + 2, 64, 64)},
        {"input_ids": TOKENS, "attention_mask": TOKENS, "pixel_values": {0: "pictures"}},
    )


SOUND = {
    **LAYERS,
    "conv_dim": (16, 16, 16),
    "conv_stride": (5, 4, 2),
    "conv_kernel": (10, 8, 3),
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 4,
    "initializer_range": 0.1,
}


def wav2vec2():
    return on_sound(hf.Wav2Vec2Model(hf.Wav2Vec2Config(**SOUND)))


def wavlm():
    return on_sound(hf.WavLMModel(hf.WavLMConfig(**SOUND, num_buckets=16, max_bucket_distance=40)))


def conformer():
    config = hf.Wav2Vec2ConformerConfig(**SOUND, max_source_positions=100, conv_depthwise_kernel_size=7)
    return on_sound(hf.Wav2Vec2ConformerModel(config))


def encodec():
    config = hf.EncodecConfig(hidden_size=16, num_filters=4, upsampling_ratios=[4, 2], codebook_size=16)
    sizes = [(1, 1, 160), (3, 1, 333), (2, 1, 200)]
    return Export(
        hf.EncodecModel(config),
        lambda model, inputs: numbered(model.decoder(model.encoder(inputs["sound"]))),
        lambda size: {"sound": torch.randn(sizes[size])},
        {"sound": {0: "batch", 2: "length"}},
    )


class Denoiser(nn.Module):
    """One level of a diffusion U-Net: a time embedding, group norms, cross attention and a gated GELU."""

    def __init__(self):
        super().__init__()
        self.enter, self.down = nn.Conv2d(4, 32, 3, padding=1), nn.Conv2d(32, 32, 3, 2, 1)
        self.time, self.norm = nn.Linear(32, 64), nn.GroupNorm(8, 32)
        self.attention = nn.MultiheadAttention(32, 4, kdim=24, vdim=24, batch_first=True)
        self.gate, self.leave = nn.Linear(32, 64), nn.Conv2d(64, 4, 3, padding=1)

    def forward(self, latent, step, text):
        angles = step[:, None].float() * torch.exp(-9.21 * torch.arange(16) / 16)
        scale, shift = self.time(torch.cat([angles.cos(), angles.sin()], 1))[..., None, None].chunk(2, 1)
        skip = self.enter(latent)
        x = self.down(functional.silu(self.norm(skip) * (1 + scale) + shift))
        rows = x.flatten(2).transpose(1, 2)
        value, gate = self.gate(rows + self.attention(rows, text, text, need_weights=False)[0]).chunk(2, -1)
        x = (value * functional.gelu(gate)).transpose(1, 2).reshape(x.shape)
        return self.leave(torch.cat([functional.interpolate(x, skip.shape[2:]), skip], 1))


def diffusion():
    def inputs(size):
        batch, height, width, length = [(1, 16, 16, 7), (3, 13, 22, 20), (2, 18, 24, 5)][size]
        return {
            "latent": torch.randn(batch, 4, height, width),
            "step": torch.randint(1000, (batch,)),
            "text": torch.randn(batch, length, 24),
        }

    return Export(Denoiser(), positional, inputs, {"latent": PICTURE, "step": BATCH, "text": TOKENS})


def detector(kind, **settings):
    backbone = nn.Sequential(nn.Conv2d(3, 8, 5, 4, 2), nn.ReLU(), nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU())
    backbone.out_channels = 16
    model = kind(backbone, min_size=64, max_size=96, **settings)
    # As initialised, the heads give all boxes nearly one score, and rounding would decide their order.
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_normal_(layer.weight)
    sizes = [(70, 90), (120, 60), (80, 100)]
    return Export(
        model,
        lambda model, inputs: numbered(model([inputs["picture"]])),
        lambda size: {"picture": pictures(1, *sizes[size])[0].sigmoid()},
        {"picture": {1: "height", 2: "width"}},
    )


def anchors():
    return detection.anchor_utils.AnchorGenerator(((16, 32),), ((0.5, 1.0),))


def mask_rcnn():
    def pool(size):
        return torchvision.ops.MultiScaleRoIAlign(["0"], size, 2)

    return detector(
        detection.MaskRCNN,
        rpn_anchor_generator=anchors(),
        rpn_post_nms_top_n_test=20,
        box_roi_pool=pool(3),
        box_head=detection.faster_rcnn.TwoMLPHead(16 * 9, 32),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(32, 3),
        box_detections_per_img=5,
        mask_roi_pool=pool(4),
        mask_head=detection.mask_rcnn.MaskRCNNHeads(16, (16,), 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(16, 8, 3),
    )


def retinanet():
    settings = {"score_thresh": 0.01, "topk_candidates": 50, "detections_per_img": 10}
    return detector(detection.RetinaNet, num_classes=3, anchor_generator=anchors(), **settings)


def raft():
    parts = optical_flow.raft
    encoder = {"block": parts.ResidualBlock, "layers": (8, 8, 8, 16, 16), "norm_layer": nn.InstanceNorm2d}
    correlation = parts.CorrBlock(num_levels=2, radius=2)
    motion = parts.MotionEncoder(
        in_channels_corr=correlation.out_channels, corr_layers=(16,), flow_layers=(8, 8), out_channels=10
    )
    model = parts.RAFT(
        feature_encoder=parts.FeatureEncoder(**encoder),
        context_encoder=parts.FeatureEncoder(**encoder),
        corr_block=correlation,
        update_block=parts.UpdateBlock(
            motion_encoder=motion,
            recurrent_block=parts.RecurrentBlock(input_size=18, hidden_size=8),
            flow_head=parts.FlowHead(in_channels=8, hidden_size=8),
        ),
        mask_predictor=parts.MaskPredictor(in_channels=8, hidden_size=8),
    )
    return Export(
        model,
        lambda model, inputs: numbered(model(*inputs.values(), num_flow_updates=2)[-1]),
        lambda size: {name: pictures(*ANY_SIZE[size]) for name in ("first", "second")},
        {"first": PICTURE, "second": PICTURE},
    )


def volume_unet():
    model = nn.Sequential(
        *[nn.Conv3d(2, 8, 3, padding=1), nn.InstanceNorm3d(8, affine=True), nn.PReLU(8), nn.MaxPool3d(2)],
        *[nn.Conv3d(8, 16, (1, 3, 3), padding=(0, 2, 2), dilation=(1, 2, 2)), nn.BatchNorm3d(16), nn.ELU()],
        *[nn.Conv3d(16, 16, (3, 1, 1), padding=(1, 0, 0), groups=16), nn.ConvTranspose3d(16, 4, 2, 2)],
        *[nn.Upsample(scale_factor=(1, 1.5, 1.5), mode="trilinear"), nn.Softmax(1)],
    )
    sizes = [(1, 2, 4, 12, 16), (3, 2, 7, 9, 14), (2, 2, 6, 10, 8)]
    axes = {0: "batch", 2: "depth", 3: "height", 4: "width"}
    return Export(model, positional, lambda size: {"volume": torch.randn(sizes[size])}, {"volume": axes})


def rt_detr():
    stages = {"embedding_size": 8, "hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4, "layer_type": "basic"}
    config = hf.RTDetrConfig(
        backbone_config=hf.RTDetrResNetConfig(**stages, out_indices=[2, 3, 4]),
        **dict.fromkeys(["encoder_hidden_dim", "encoder_ffn_dim", "d_model", "decoder_ffn_dim"], 16),
        **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads", "decoder_layers"], 2),
        encoder_in_channels=[16, 24, 32],
        decoder_in_channels=[16] * 3,
        num_queries=5,
        initializer_range=0.15,
    )
    return on_pictures(hf.RTDetrForObjectDetection(config), ONE_SIZE, by_name("logits", "pred_boxes"))


def segment_anything():
    config = hf.SamVisionConfig(
        **LAYERS,
        mlp_dim=64,
        output_channels=16,
        image_size=64,
        patch_size=8,
        window_size=3,
        global_attn_indexes=[1],
        initializer_range=0.1,
    )
    return on_pictures(hf.SamVisionModel(config), ONE_SIZE, by_name("last_hidden_state"))


def enliven(export):
    """Untrained batch norms and layer scales let the signal fade, and then a wrong layer would go unseen."""
    for name, weight in export.model.named_parameters():
        if name.endswith("bias") or "gamma" in name or "grn" in name or "rel_pos" in name:
            nn.init.normal_(weight, std=0.2)
    export.model.eval()
    for layer in export.model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.train().momentum = 1.0
    with torch.no_grad():
        export.call(export.model, export.inputs(1))
    return export


def main(name, exporter, _weights, folder):
    torch.manual_seed(0)
    save(enliven(globals()[name]()), exporter, Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
