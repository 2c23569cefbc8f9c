"""What each workload is held to, and the peer's recorded times."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """Milliseconds on an H100 80GB. The peer is the fastest of PyTorch 2.11's modes."""

    peer_fp16: float | None = None
    goal_fp16: float | None = None
    peer_fp32: float | None = None
    error_limit: float = 0.005


MAIN_TARGETS = {
    "compact-1080p": Target(9.22, 4.3, 18.6),
    "upconv7-1080p": Target(8.38, 4.2),
    "drunet-1080p": Target(22.68, 14.5),
    "rrdb6-540p": Target(30.02, 11.8),
    "resnet50-b1": Target(0.379, 0.17, 0.494),
    "resnet50-b32": Target(1.41, 0.70, 3.35),
    # Its random weights amplify rounding errors.
    "efficientnet-b1": Target(0.422, 0.15, error_limit=0.02),
    "efficientnet-b32": Target(1.21, 0.50, error_limit=0.02),
    "vit-b1": Target(0.531, 0.27),
    "vit-b32": Target(3.29, 2.1),
    "bert-b1": Target(0.424, 0.21, 0.714),
    "bert-b32": Target(1.79, 1.3, 4.13),
}

# Networks that kiln was not tuned on, which run only when named.
OTHER_PEERS = {
    "flow-480p": 0.923,
    "flow-4k": 11.32,
    "gated-unet-480p": 4.84,
    "gated-unet-4k": 70.0,
    "window-attention-480p": 13.06,
    "window-attention-4k": 254.0,
    "temporalfix-480p": 2.33,
    "temporalfix-4k": 39.9,
    "minilm-b7": 0.210,
    "whisper-b3": 1.036,
    "gpt2step-b3": 0.464,
    "detr-b3": 1.753,
    "yolo-b5": 0.993,
}
TARGETS = MAIN_TARGETS | {name: Target(ms) for name, ms in OTHER_PEERS.items()}
