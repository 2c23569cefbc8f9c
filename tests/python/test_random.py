"""Random operators, judged by their statistics. The draws are the same each time that the tests run."""

import math

import numpy as np
import pytest
from onnx_models import build, floats, parse

COUNT = 100_000
ZEROS = np.zeros(COUNT, np.float32)


def normal_cdf(x):
    return 0.5 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


@pytest.mark.parametrize(
    ("call", "cdf"),
    [
        (f"RandomUniform <shape=[{COUNT}], low=-2.0, high=6.0> ()", lambda x: (x + 2) / 8),
        ("RandomUniformLike <dtype=11, seed=3.0> (x)", lambda x: x),
        ("RandomUniformLike <dtype=10> (x)", lambda x: x),
        (
            f"RandomNormal <shape=[100,{COUNT // 100}], mean=1.0, scale=3.0> ()",
            lambda x: normal_cdf((x - 1) / 3),
        ),
        ("RandomNormalLike(x)", normal_cdf),
    ],
)
def test_distribution(call, cdf, device):
    draws = (
        build(parse("float[n] x", f"y = {call}"), device).run({"x": ZEROS})["y"].ravel().astype(np.float64)
    )
    # Kolmogorov and Smirnov's distance, at a significance of 0.001.
    assert np.abs(cdf(np.sort(draws)) - np.arange(COUNT) / COUNT).max() < 1.95 / math.sqrt(COUNT)


def test_draws_are_independent(device):
    body = """y0 = RandomNormalLike(x) y1 = RandomNormalLike(x)
              y2 = Loop(two, "") <body = g (int64 i, bool go) => (bool on, float[] row) {
                on = Identity(go) row = RandomNormalLike(x) }>"""
    engine = build(parse("float[n] x", body, two=2), device)
    first, second = engine.run({"x": ZEROS}), engine.run({"x": ZEROS})
    draws = [first["y0"], np.roll(first["y0"], 1), first["y1"], *first["y2"], second["y0"], *second["y2"]]
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 4 / math.sqrt(COUNT)


def assert_share(flags, share):
    assert abs(flags.mean() - share) <= 4 * math.sqrt(share * (1 - share) / flags.size)


@pytest.mark.parametrize("chance", [0, 0.1, 0.5, 1])
def test_bernoulli(chance, device):
    assert_share(
        build(parse("float[n] x", "y = Bernoulli(x)"), device).run({"x": ZEROS + chance})["y"], chance
    )


def test_multinomial(device):
    engine = build(parse("float[2,3] x", f"y = Multinomial <sample_size={COUNT}> (x)"), device)
    classes = engine.run({"x": floats([0, math.log(3), -np.inf], [5, 5, 5])})["y"]
    for row, shares in zip(classes, [[0.25, 0.75, 0], [1 / 3] * 3], strict=True):
        for label, share in enumerate(shares):
            assert_share(row == label, share)


@pytest.mark.parametrize(("training", "kept"), [(True, 0.75), (False, 1)])
def test_dropout(training, kept, device):
    engine = build(parse("float[n] x, bool t", "y0, y1 = Dropout(x, r, t)", r=np.float32(0.25)), device)
    result, mask = engine.run({"x": ZEROS + 3, "t": np.array(training)}).values()
    assert_share(mask, kept)
    np.testing.assert_allclose(result, mask * 3 / kept, rtol=1e-6)
