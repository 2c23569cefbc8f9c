"""Many kinds of model, tiny and with seeded weights, each run at two sizes that were not traced."""

from pathlib import Path

import numpy as np
import pytest
from judge import Judge

import kiln

SCRIPT = Path(__file__).with_name("architectures.py")
EXPORTS = {
    "torchscript": """swin swin2_upscaler convnext2 mobilevit segformer xcit shufflenet depth_anything
        segment_anything rt_detr mask_rcnn retinanet raft volume_unet diffusion deberta modern_bert bloom
        qwen3 mamba clip wav2vec2 wavlm conformer encodec""",
    "dynamo": "gemma2 segformer swin2_upscaler deberta diffusion conformer",
    "dynamo23": "qwen3 clip",
}

pytestmark = pytest.mark.parametrize(
    ("name", "exporter"), [(name, exporter) for exporter, names in EXPORTS.items() for name in names.split()]
)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_architecture(name, exporter, precision, device, exported):
    folder = exported(name, exporter, SCRIPT)
    judge = Judge(folder / "model.onnx", device, precision)
    for size in (0, 1):
        judge.run(dict(np.load(folder / f"inputs{size}.npz")))


def test_architecture_compiles_for_a_gpu(name, exporter, exported):
    model = exported(name, exporter, SCRIPT) / "model.onnx"
    engine = kiln.build(model, device="cpu", precision="fp16", level=0, architectures=["sm_90a"])
    assert "cuda sm_90a" in engine.targets
