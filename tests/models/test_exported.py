"""Models from Hugging Face, exported with dynamic axes by both of PyTorch's exporters."""

import numpy as np
import pytest
from judge import PRECISIONS, Judge, top_answers

import kiln

# With how many attentions each has.
MODELS = {
    "resnet50": 0,
    "vit": 12,
    "bert": 12,
    "minilm": 6,
    "detr": 18,
    "t5": 18,
    "whisper_encoder": 4,
    "whisper_decoder": 8,
    "distilgpt2": 6,
    "small_llama": 2,
}

# "The capital of France is Paris." After random tokens, the best next ones tie to within 1 part in 20,000.
PROMPT = [464, 3139, 286, 4881, 318, 6342, 13]

each_exporter = pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
each_precision = pytest.mark.parametrize("precision", PRECISIONS)


@each_precision
@each_exporter
@pytest.mark.parametrize("name", MODELS)
def test_model(name, exporter, precision, device, exported):
    folder = exported(name, exporter)
    judge = Judge(folder / "model.onnx", device, precision)
    for size in (0, 1):
        got, wanted = judge.run(dict(np.load(folder / f"inputs{size}.npz")))
        if "logits" in wanted:
            assert top_answers(got["logits"]) == top_answers(wanted["logits"])
    # A GPU's attention kernels use tensor cores, which strict fp32 rules out.
    whole = 0 if (device, precision) == ("cuda", "fp32") else MODELS[name]
    assert sum(layer.op == "attention" for layer in judge.engine.layers) == whole


@each_exporter
@pytest.mark.parametrize("name", MODELS)
def test_model_compiles_for_a_gpu(name, exporter, exported):
    model = exported(name, exporter) / "model.onnx"
    engine = kiln.build(model, device="cpu", precision="fp16", level=0, architectures=["sm_90a"])
    assert "cuda sm_90a" in engine.targets


def next_step(inputs, outputs, token):
    total = inputs["attention_mask"].shape[1]
    cache = {name.replace("present", "past"): value for name, value in outputs.items()}
    return cache | {
        "input_ids": np.array([[token]]),
        "attention_mask": np.ones((1, total + 1), np.int64),
        "position_ids": np.array([[total]]),
    }


@each_precision
@each_exporter
def test_growing_cache(exporter, precision, device, exported):
    """Each side feeds on its own cache, so errors may add up."""
    folder = exported("distilgpt2", exporter)
    judge = Judge(folder / "model.onnx", device, precision)
    ours = theirs = dict(np.load(folder / "inputs0.npz")) | {"input_ids": np.array([PROMPT])}
    for _ in range(12):
        got, wanted = judge.run(ours, theirs)
        token = wanted["logits"][0, -1].argmax()
        assert got["logits"][0, -1].argmax() == token
        ours, theirs = next_step(ours, got, token), next_step(theirs, wanted, token)


@each_precision
@each_exporter
def test_rotary_angles_at_8192_tokens(exporter, precision, device, exported):
    """Rounding a position this large to TF32 or fp16 would turn the keys by whole radians."""
    folder = exported("small_llama", exporter)
    inputs = dict(np.load(folder / "inputs0.npz"))
    inputs["input_ids"] = np.random.default_rng(0).integers(5000, size=(1, 8192))
    inputs["attention_mask"] = np.ones((1, 8192), np.int64)
    inputs["position_ids"] = np.arange(8192)[None]
    Judge(folder / "model.onnx", device, precision).run(inputs)
