"""Models that were published as ONNX files: those in ../shared/models, and a Piper voice."""

import json
from pathlib import Path

import numpy as np
import pytest
from judge import PRECISIONS, Judge
from skimage import data, transform

pytestmark = pytest.mark.parametrize("precision", PRECISIONS)


def photograph(height, width, shift=0):
    """[1, 3, height, width], from 0 to 1."""
    pixels = transform.resize(np.roll(data.astronaut(), shift, axis=1), (height, width))
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def seven():
    pixels = np.zeros((1, 1, 28, 28), np.float32)
    pixels[..., 5:8, 6:22] = 255
    for row in range(8, 24):
        pixels[..., row, 22 - row // 2 : 25 - row // 2] = 255
    return pixels


def frames(height, width):
    return np.concatenate([photograph(height, width, 2 * frame) for frame in range(7)], 1).astype(np.float16)


# The inputs of each run.
PICTURE_MODELS = {
    "realesr-animevideov3": lambda: [photograph(96, 128), photograph(33, 17)],
    "temporalfix_s2_v1_op18_fp16": lambda: [frames(128, 192), frames(96, 64)],
    "super_resolution": lambda: [photograph(224, 224)[:, :1], photograph(224, 224).reshape(3, 1, 224, 224)],
    "version-RFB-320": lambda: [photograph(240, 320) * 2 - 1],
    "yunet_n_dynamic": lambda: [photograph(256, 320) * 255, photograph(96, 64).repeat(2, 0) * 255],
    "SqueezeNet_fp16": lambda: [(photograph(224, 224) * 255 - 120).astype(np.float16)],
    "mnist": lambda: [seven()],
}
CLASSIFIERS = ["SqueezeNet_fp16", "mnist"]


@pytest.mark.parametrize("name", PICTURE_MODELS)
def test_picture_model(name, precision, device, shared):
    # A model that is fp16 itself has fp16's error at any setting.
    limit = PRECISIONS["fp16"][1] if name.endswith("fp16") else 0
    judge = Judge(shared / "models" / f"{name}.onnx", device, precision, limit)
    for pixels in PICTURE_MODELS[name]():
        got, wanted = judge.run({judge.engine.inputs[0].name: np.ascontiguousarray(pixels)})
        if name in CLASSIFIERS:
            assert [x.argmax() for x in got.values()] == [x.argmax() for x in wanted.values()]


@pytest.mark.parametrize("name", ["silero_vad", "silero_vad_op18_ifless"])
def test_voice_detector(name, precision, device, shared):
    judge = Judge(shared / "models" / f"{name}.onnx", device, precision)
    for rate, length in [(16000, 576), (8000, 288)]:
        seconds = np.arange(2 * 4 * length).reshape(2, 4, length) / rate
        vowel = sum(np.sin(2 * np.pi * 140 * n * seconds) / n for n in range(1, 12)).astype(np.float32) / 5
        ours = theirs = np.zeros((2, 2, 128), np.float32)
        for chunk in range(4):
            inputs = {"input": np.ascontiguousarray(vowel[:, chunk]), "sr": np.array(rate)}
            got, wanted = judge.run(inputs | {"state": ours}, inputs | {"state": theirs})
            ours, theirs = got["stateN"], wanted["stateN"]


def test_piper_voice(precision, device, weights):
    if weights != "trained":
        pytest.skip("needs the network")
    from huggingface_hub import hf_hub_download

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    judge = Judge(hf_hub_download("rhasspy/piper-voices", name), device, precision)
    ids = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{name}.json")).read_text())[
        "phoneme_id_map"
    ]
    for phonemes in ["həlˈoʊ wˈɜːld.", "ðə kˈɪln ɪz hˈɑːt ɪnˈʌf nˈaʊ."]:
        sequence = np.array([[ids[symbol][0] for symbol in f"^_{'_'.join(phonemes)}_$"]])
        without_noise = np.array([0, 1, 0], np.float32)
        judge.run({"input": sequence, "input_lengths": np.array([sequence.size]), "scales": without_noise})
