from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from small_models import AFFINE, parse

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


def copy_of(engine, **options):
    return kiln.load(engine.serialize(**options), device=engine.device)


def test_one_folded_weight_changes_in_every_context_and_in_no_other_engine(engine):
    change = {"variance": weights(1)["variance"]}
    refitted = copy_of(engine)
    context = refitted.context()
    before = context.run(X)["y"]
    refitted.refit(change)
    assert kiln.loss(context.run(X)["y"], before) > 1e-2
    np.testing.assert_array_equal(context.run(X)["y"], refitted.run(X)["y"])
    assert agree(refitted, weights(0) | change)
    assert agree(copy_of(refitted), weights(0) | change)
    assert agree(engine, weights(0))


def test_a_refit_beside_running_threads_does_no_harm():
    engine = kiln.build(parse(AFFINE), device="cpu", refittable=True)

    def work(step):
        if step % 8 == 0:
            engine.refit({"scale": np.full(3, step, np.float32)})
        return engine.run({"input": np.ones((1, 3), np.float32)})["output"][0].tolist()

    with ThreadPoolExecutor(4) as pool:
        assert all(row == [1, 2, 3] or row == [row[0]] * 3 for row in pool.map(work, range(64)))


def test_the_stored_kernels_suit_any_weights(engine):
    refitted = copy_of(engine)
    refitted.refit(weights(1))
    assert refitted.serialize(weights=False) == engine.serialize(weights=False)


def test_a_tuned_choice_stays(device):
    if device == "cpu":
        pytest.skip("the CPU has one kernel for each layer")
    options = {"device": device, "refittable": True, "precision": "fp16", "level": 0}
    usual = next(
        layer.tactic for layer in kiln.build(block(weights(0)), **options).layers if layer.op == "conv"
    )
    other = kiln.build(block(weights(0)), tactics=f"!{usual}", **options)
    other.refit(weights(1))
    assert usual not in [layer.tactic for layer in other.layers]


def test_what_was_decided_by_a_value_is_decided_again(device):
    neutral = weights(0) | {"scale": np.zeros(32, np.float32), "shift": np.zeros(32, np.float32)}
    engine = kiln.build(block(neutral), device=device, refittable=True, tf32=False, level=0)
    assert agree(engine, neutral)
    engine.refit(block(weights(2)))
    assert agree(engine, weights(2))


def test_an_engine_without_weights_runs_once_it_is_refitted(engine):
    light = engine.serialize(weights=False)
    assert len(engine.serialize()) - len(light) > 0.9 * weights(0)["w"].nbytes
    empty = kiln.load(light, device=engine.device)
    context = empty.context("static")
    assert empty.refittable_weights["w"] == kiln.Weight(np.float32, (32, 64, 3, 3), missing=True)
    with pytest.raises(kiln.Error, match="must be refitted"):
        context.run(X)
    with pytest.raises(kiln.Error, match="missing weight 'scale'"):
        empty.refit({"w": weights(3)["w"]})
    empty.refit(weights(3))
    assert agree(empty, weights(3))
    np.testing.assert_array_equal(context.run(X)["y"], empty.run(X)["y"])


BRANCHES = """branches (float[2] x, bool flag) => (float[2] y) {{
    factor = Constant<value = float {{{0}}}>()
    picks = Constant<value = int64[2] {{{3}}}>()
    picked = Gather(x, picks)
    scaled = Mul(picked, factor)
    y = If(flag) <
        then_branch = yes () => (float[2] a) <float[2] w = {{{1}, {1}}}> {{ a = Add(scaled, w) }},
        else_branch = no () => (float[2] b) {{ w = Constant<value = float {{{2}}}>() b = Sub(scaled, w) }}>
}}"""


def test_constants_and_the_weights_of_branches_are_refitted_and_indices_are_not(device):
    engine = kiln.build(parse(BRANCHES.format(1, 0, 0, "0, 1")), device=device, refittable=True, level=0)
    assert sorted(engine.refittable_weights) == ["factor", "w", "w#2"]
    engine.refit(parse(BRANCHES.format(2, 10, 100, "0, 1")))
    assert [engine.run({"x": [1.0, 2], "flag": flag})["y"].tolist() for flag in (True, False)] == [
        [12, 14],
        [-98, -96],
    ]
    with pytest.raises(kiln.Error, match="differs from the engine in 'picks'"):
        engine.refit(parse(BRANCHES.format(2, 10, 100, "1, 0")))


def test_a_weight_that_decides_a_shape_cannot_change_it():
    model = 'g (float[2] x) => (float[m] y) <float[1] scales = {2}> { y = Resize(x, "", scales) }'
    engine = kiln.build(parse(model), device="cpu", refittable=True)
    with pytest.raises(kiln.Error, match="shape of output 'y'"):
        engine.refit({"scales": np.float32([3])})
    assert engine.run({"x": [1.0, 2]})["y"].tolist() == [1, 1, 2, 2]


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
