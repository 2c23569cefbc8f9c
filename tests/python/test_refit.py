import numpy as np
import pytest

import kiln


def weights(seed):
    random = np.random.default_rng(seed)
    shapes = {"w": (32, 64, 3, 3), "scale": (32,), "shift": (32,), "mean": (32,), "variance": (32,)}
    return {name: random.uniform(0.1, 1, shape).astype(np.float32) for name, shape in shapes.items()}


def block(values):
    """The builder folds all five weights into two."""
    network = kiln.Network()
    network.add_input("x", np.float32, [1, 64, 34, 34])
    w, *statistics = (network.add_weight(name, value) for name, value in values.items())
    network.mark_output(network.add("BatchNormalization", network.add("Conv", "x", w), *statistics, name="y"))
    return network


X = {"x": np.random.default_rng(9).standard_normal((1, 64, 34, 34), np.float32)}


def agree(engine, values):
    fresh = kiln.build(block(values), device=engine.device, level=0, tf32=False)
    return kiln.loss(engine.run(X)["y"], fresh.run(X)["y"]) < 1e-5


@pytest.fixture(scope="module")
def engine(device):
    return kiln.build(block(weights(0)), device=device, refittable=True, tf32=False, level=0)


def test_one_folded_weight_changes(engine):
    change = {"variance": weights(1)["variance"]}
    refitted = kiln.load(engine.serialize(), device=engine.device).refit(change)
    assert agree(refitted, weights(0) | change)
    assert not agree(refitted, weights(0))
    assert agree(engine, weights(0))


def test_the_stored_kernels_suit_any_weights(engine):
    assert engine.refit(weights(1)).serialize(weights=False) == engine.serialize(weights=False)


def test_a_tuned_choice_stays(engine):
    if engine.device == "cpu":
        pytest.skip("the CPU has one kernel for each layer")
    usual = next(layer.tactic for layer in engine.layers if layer.op == "conv")
    other = kiln.build(
        block(weights(0)), device=engine.device, refittable=True, tf32=False, level=0, tactics=f"!{usual}"
    )
    assert usual not in [layer.tactic for layer in other.refit(weights(1)).layers]


def test_what_was_decided_by_a_value_is_decided_again(device):
    neutral = weights(0) | {"scale": np.zeros(32, np.float32), "shift": np.zeros(32, np.float32)}
    engine = kiln.build(block(neutral), device=device, refittable=True, tf32=False, level=0)
    assert agree(engine.refit(block(weights(2))), weights(2))


def test_an_engine_without_weights_runs_once_it_is_refitted(engine):
    light = engine.serialize(weights=False)
    assert len(engine.serialize()) - len(light) > 0.9 * weights(0)["w"].nbytes
    empty = kiln.load(light, device=engine.device)
    assert empty.refittable_weights["w"] == kiln.Weight(np.float32, (32, 64, 3, 3), missing=True)
    with pytest.raises(kiln.Error, match="must be refitted"):
        empty.run(X)
    with pytest.raises(kiln.Error, match="missing weight 'scale'"):
        empty.refit({"w": weights(3)["w"]})
    filled = empty.refit(weights(3))
    assert agree(filled, weights(3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scales": np.ones(32, np.float32)}, "did you mean 'scale'"),
        ({"scale": np.ones(31, np.float32)}, "is f32 32, not f32 31"),
        ({"scale": np.ones(32)}, "not f64"),
        ({"w": np.ones((64, 32, 3, 3), np.float32)}, "not f32 64x32x3x3"),
    ],
)
def test_a_weight_that_does_not_fit_is_refused(engine, change, message):
    with pytest.raises(kiln.Error, match=message):
        engine.refit(change)


def test_an_ordinary_engine_is_not_refittable():
    engine = kiln.build(block(weights(0)), device="cpu", level=0)
    for attempt in (lambda: engine.refit({}), lambda: engine.serialize(weights=False)):
        with pytest.raises(kiln.Error, match="not refittable"):
            attempt()
