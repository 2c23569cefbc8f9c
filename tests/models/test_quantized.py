"""Trained models at the default settings of each narrow precision, on inputs that did not calibrate them.

The photographs are those of scikit-image. `-s` prints the figures of docs/quantization.md.
"""

import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax
from skimage import data

import kiln

SEEN = ["astronaut", "rocket", "immunohistochemistry", "hubble_deep_field", "grass"]
UNSEEN = ["chelsea", "coffee", "camera", "clock", "coins", "brick", "retina", "page"]
EVERYDAY = [
    "Stoneware is fired at about 1,200 degrees.",
    "Where can I buy a ticket for the night train to Vienna?",
    "The cat refused to come in, although it had been raining since noon.",
    "Hello!",
    "Interest rates rose for the third time this year, and shares fell sharply.",
    "Whisk two eggs with the sugar, then fold in the flour.",
    "She scored twice in the second half.",
    "My knee hurts when I climb stairs; should I see a doctor?",
]


@pytest.fixture
def trained(weights):
    if weights != "trained":
        pytest.skip("needs trained weights")


def build(model, precision, samples, device):
    """The CPU rounds as a GPU does, so that the figures hold for both."""
    knobs = {"emulate-narrow": 1} if device == "cpu" else {}
    try:
        engine = kiln.build(model, precision=precision, samples=samples, device=device, knobs=knobs, level=0)
    except kiln.Error as error:
        if "no FP8" in str(error):
            pytest.skip(str(error))
        raise
    assert engine.quantization.quantized_layers >= 0.9 * engine.quantization.layers
    return engine


def first_output(engine, inputs):
    return next(iter(engine.run(inputs).values()))


def crops(photographs, count, size, least_share=None):
    """[1, 3, size, size] from 0 to 1: scaled from at least that share of a photograph, if one is given."""
    random = np.random.default_rng(0)
    for name in photographs:
        photograph = Image.fromarray(getattr(data, name)()).convert("RGB")
        for _ in range(count):
            side = int(min(photograph.size) * random.uniform(least_share, 1)) if least_share else size
            x, y = (int(random.integers(extent - side + 1)) for extent in photograph.size)
            crop = photograph.resize((size, size), Image.Resampling.BICUBIC, (x, y, x + side, y + side))
            yield np.asarray(crop, np.float32).transpose(2, 0, 1)[None] / 255


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_an_upscaler_keeps_its_picture(precision, device, shared):
    model = shared / "models/realesr-animevideov3.onnx"
    engine = build(model, precision, crops(SEEN, 3, 64), device)
    exact = kiln.build(model, device=device, tf32=False, level=0)
    squares = [
        np.square(
            np.subtract(*(first_output(each, {"input": crop}).clip(0, 1) for each in (engine, exact)))
        ).mean()
        for crop in crops(UNSEEN, 2, 96)
    ]
    overall, worst = (-10 * np.log10(square) for square in (np.mean(squares), np.max(squares)))
    print(f"\n{precision}: {overall:.1f} dB, and {worst:.1f} dB on the worst crop")
    assert overall > 40


TOO_COARSE = pytest.mark.xfail(
    reason="a residual stream in FP8 keeps three bits", raises=AssertionError, strict=True
)


@pytest.mark.parametrize("precision", ["int8", pytest.param("fp8", marks=TOO_COARSE)])
def test_a_classifier_keeps_its_confident_answers(precision, device, trained, exported):
    def pictures(photographs, count):
        mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        return [(crop - mean) / deviation for crop in crops(photographs, count, 224, 0.4)]

    model = exported("resnet50", "torchscript") / "model.onnx"
    engine = build(model, precision, pictures(SEEN, 4), device)
    exact = kiln.build(model, device=device, tf32=False, level=0)
    kept = []
    for picture in pictures(UNSEEN, 24):
        wanted = softmax(first_output(exact, {"pixels": picture}))
        if wanted.max() > 0.5:
            kept.append(first_output(engine, {"pixels": picture}).argmax() == wanted.argmax())
    print(f"\n{precision}: the top class of {sum(kept)} of {len(kept)} confident crops")
    assert len(kept) >= 50
    assert np.mean(kept) >= 0.95


def sentences(text, count):
    found = [each for each in re.split(r"(?<=[.;])\s", " ".join(text.split())) if 30 < len(each) < 400]
    return found[:: len(found) // count][:count]


TOO_FEW_BITS = pytest.mark.xfail(
    reason="so small a model needs more than 4 bits", raises=AssertionError, strict=True
)


@pytest.mark.parametrize(
    "precision", ["int8", "fp8", "int8-weights", pytest.param("int4-weights", marks=TOO_FEW_BITS)]
)
def test_sentence_embeddings_keep_their_direction(precision, device, trained):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    model, vocabulary = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in ("onnx/model.onnx", "tokenizer.json")
    )
    tokenizer = Tokenizer.from_file(vocabulary).compile()

    def tokens(sentence):
        (encoded,) = tokenizer.encode_batch([sentence])
        ids = np.array([encoded.ids])[:, : sum(encoded.attention_mask)]
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}

    def embedding(engine, sentence):
        mean = first_output(engine, tokens(sentence))[0].mean(0)
        return mean / np.linalg.norm(mean)

    engine = build(model, precision, map(tokens, sentences(" ".join(topics.values()), 32)), device)
    exact = kiln.build(model, device=device, tf32=False, level=0)
    unseen = EVERYDAY + sentences((Path(__file__).parents[2] / "LICENSE").read_text(), 24)
    cosines = [embedding(engine, sentence) @ embedding(exact, sentence) for sentence in unseen]
    print(f"\n{precision}: a cosine of {np.mean(cosines):.4f}, and {min(cosines):.4f} for the worst sentence")
    assert min(cosines) >= 0.99
