"""ONNX's own node tests, through the real back ends.

KILN_NODE_TESTS names another copy of onnx/backend/test/data/node.
"""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import assert_same, data_sets

import kiln
import kiln.backend

NODE_TESTS = Path(os.environ.get("KILN_NODE_TESTS", Path(onnx.__file__).parent / "backend/test/data/node"))
NAMES = sorted(folder.name.removeprefix("test_") for folder in NODE_TESTS.iterdir())

# Which tests are refused, and what the message must say.
REFUSED = {
    r"(string|strnormalizer|regex)\w+": r"\((String\w+|RegexFullMatch)\): strings",
    r"equal_string\w*": r"input 'x': strings",
    r"image_decoder\w+": r"\(ImageDecoder\): image decoding",
    r"(adagrad|adam|momentum|nesterov)\w*": r"\(ai.onnx.preview.training.\w+\): training",
    r"ai_onnx_ml\w+": r"\(ai.onnx.ml.\w+\): classical",
    r"flexattention(?!\w*_expanded)\w*": r"\(ai.onnx.preview.FlexAttention\): preview",
}
# The stored outputs of these are NumPy's own draws. test_random.py judges the operators by their statistics.
RANDOM = r"bernoulli\w*|training_dropout(_default)?(_mask)?"
# Where the exact answer is 0, these store rounding noise of 1.9e-7, which is more than the tolerance.
NOISY = ["dft_inverse", "dft_inverse_opset19"]


def refusal_of(name):
    return next((message for names, message in REFUSED.items() if re.fullmatch(names, name)), None)


ANSWERED = [
    name for name in NAMES if not refusal_of(name) and not re.fullmatch(RANDOM, name) and name not in NOISY
]


def make_sizes_dynamic(model):
    for port in model.graph.input:
        for dim in port.type.tensor_type.shape.dim:
            dim.dim_param = "?"


def run_all(name, device, dynamic=False):
    folder = NODE_TESTS / f"test_{name}"
    model = onnx.load(folder / "model.onnx")
    if dynamic:
        make_sizes_dynamic(model)
    prepared = kiln.backend.prepare(model, device.upper(), level=0)
    return [(list(prepared.run(inputs)), wanted) for inputs, wanted in data_sets(folder, model)]


def test_enough_are_answered():
    assert len(ANSWERED) >= 1690


@pytest.mark.parametrize("name", ANSWERED)
def test_answer(name, device):
    for got, wanted in run_all(name, device):
        assert_same(got, wanted, rtol=1e-3, atol=1e-7)  # the tolerances of ONNX's runner


@pytest.mark.parametrize("name", ANSWERED)
def test_answer_with_dynamic_sizes(name):
    for got, wanted in run_all(name, "cpu", dynamic=True):
        assert_same(got, wanted, rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("name", [name for name in NAMES if refusal_of(name)])
def test_refusal(name):
    with pytest.raises(kiln.Error, match=refusal_of(name)):
        kiln.backend.prepare(onnx.load(NODE_TESTS / f"test_{name}/model.onnx"))


@pytest.mark.parametrize("name", [name for name in NAMES if re.fullmatch(RANDOM, name)])
def test_random_form(name, device):
    for got, wanted in run_all(name, device):
        assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in wanted]


@pytest.mark.parametrize("name", NOISY)
def test_inverse_transform_is_exact(name, device):
    x = onnx.numpy_helper.to_array(onnx.load_tensor(NODE_TESTS / f"test_{name}/test_data_set_0/input_0.pb"))
    exact = np.fft.ifft(x.astype(np.float64) @ [1, 1j], axis=1)
    [([got], _)] = run_all(name, device)
    assert_same(got, np.stack([exact.real, exact.imag], -1).astype(np.float32), rtol=1e-3, atol=1e-7)
