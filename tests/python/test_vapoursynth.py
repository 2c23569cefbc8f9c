"""core.kiln and the trt drop-in, installed as a user would and compared with ONNX Runtime."""

import functools
from pathlib import Path

import numpy as np
import onnxruntime
import picture_models as models
import pytest

import kiln

vs = pytest.importorskip("vapoursynth")
core = vs.core


@pytest.fixture(scope="module", autouse=True)
def plugins(program, tmp_path_factory):
    if not hasattr(core, "kiln"):
        folder = tmp_path_factory.mktemp("plugins")
        program("kiln", "vapoursynth", folder, "--trt")
        for name in ("libvskiln.so", "libvstrt.so"):
            core.std.LoadPlugin(str(folder / name))
    return Path(core.trt.Version()["path"].decode()).parent


def noise(channels, height, width, dtype=np.float32):
    return np.random.default_rng(1).random((channels, height, width)).astype(dtype)


def clip_of(planes):
    formats = {"float32": (vs.GRAYS, vs.RGBS), "float16": (vs.GRAYH, vs.RGBH)}[planes.dtype.name]
    blank = core.std.BlankClip(None, planes.shape[2], planes.shape[1], formats[len(planes) // 3], length=8)

    def fill(n, f):
        frame = f.copy()
        frame.props["Number"] = n
        for index, plane in enumerate(planes):
            np.asarray(frame[index])[:] = plane
        return frame

    return core.std.ModifyFrame(blank, blank, fill)


def clips_of(planes):
    return [clip_of(planes[:3]), *(clip_of(plane[None]) for plane in planes[3:])]


def planes_of(clip):
    return np.stack([np.array(plane) for plane in clip.get_frame(0)])


def expected(model, planes):
    session = onnxruntime.InferenceSession(model)
    return session.run(None, {"input": planes[None].astype(np.float32)})[0][0]


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.fixture
def compact(tmp_path):
    return str(models.compact(tmp_path / "compact.onnx"))


@pytest.mark.parametrize(
    ("options", "exact"),
    [
        ({}, True),
        ({"tilesize": [24, 20], "overlap": 3, "num_streams": 3, "use_cuda_graph": True}, True),
        ({"tilesize": [53, 7], "overlap": [0, 3]}, True),
        ({"tilesize": 24, "overlap": 2}, False),
    ],
)
def test_tiled_equals_untiled_from_the_receptive_radius_on(compact, device, options, exact):
    picture = noise(3, 37, 53)
    clip = core.kiln.Model(clip_of(picture), compact, device=device, level=0, **options)
    want = expected(compact, picture)
    for n, frame in enumerate(clip.frames()):
        assert frame.props["Number"] == n
        assert (np.abs(np.stack([np.array(plane) for plane in frame]) - want).max() < 1e-3) == exact


def test_the_drop_in_has_the_seams_of_vstrt(compact):
    picture = noise(3, 48, 100)
    got = planes_of(core.trt.Model(clip_of(picture), compact, [8, 0], [48, 48]))
    for origin, begin, end in [(0, 0, 72), (32, 72, 112), (52, 112, 200)]:
        tile = expected(compact, picture[:, :, origin : origin + 48])
        assert relative_error(got[:, :, begin:end], tile[:, :, begin - 2 * origin : end - 2 * origin]) < 1e-3
    narrow = planes_of(core.trt.Model(clip_of(picture), compact, [3, 0], [48, 48]))
    assert np.abs(narrow - expected(compact, picture)).max() > 1e-3


def test_a_small_frame_is_padded_for_a_fixed_model(tmp_path, device):
    model = str(models.compact(tmp_path / "fixed.onnx", (32, 32)))
    picture = noise(3, 21, 27)
    want = expected(model, np.pad(picture, [(0, 0), (0, 11), (0, 5)], mode="edge"))[:, :42, :54]
    assert relative_error(planes_of(core.kiln.Model(clip_of(picture), model, device=device)), want) < 1e-3


def test_flexible_output_returns_any_number_of_planes(tmp_path):
    model = str(models.selection(tmp_path / "two.onnx", 4, 2, 4))
    picture = noise(4, 9, 11)
    result = core.kiln.Model(clips_of(picture), model, flexible_output_prop="p")
    assert result["num_planes"] == 2
    for index in range(2):
        assert (planes_of(result["clip"].std.PropToClip(f"p{index}")) == picture[2 + index]).all()
    with pytest.raises(vs.Error, match="flexible_output_prop"):
        core.kiln.Model(clips_of(picture), model)
    with pytest.raises(vs.Error, match="name of a frame property"):
        core.kiln.Model(clips_of(picture), model, flexible_output_prop="my plane")["clip"].get_frame(0)


@pytest.mark.parametrize(
    ("channels", "options", "message"),
    [
        (4, {}, "4 planes, but the model takes 3"),
        (3, {"overlap": 2}, "needs a tilesize"),
        (3, {"overlap": 4, "tilesize": 8}, "leaves nothing"),
        (3, {"overlap": -1, "tilesize": 8}, "negative"),
        (3, {"tilesize": 0}, "positive"),
        (3, {"num_streams": 0}, "at least 1"),
        (3, {"level": 9}, "level"),
    ],
)
def test_bad_arguments_are_refused(compact, channels, options, message):
    with pytest.raises(vs.Error, match=message):
        core.kiln.Model(clips_of(noise(channels, 16, 16)), compact, **options)


def build_as_vsmlrt(program, plugins, model, shape, half, dynamic=False):
    """The command line of vsmlrt.py, in the almost empty environment that it gives."""
    engine = f"{model}.engine"
    size = "x".join(map(str, shape))
    ranges = [
        f"--minShapes=input:1x{shape[0]}x0x0",
        f"--optShapes=input:1x{size}",
        f"--maxShapes=input:1x{size}",
    ]
    program(
        plugins / "vsmlrt-cuda/trtexec",
        *[f"--onnx={model}", f"--timingCacheFile={engine}.cache", "--device=0", f"--saveEngine={engine}"],
        *(ranges if dynamic else [f"--shapes=input:1x{size}"]),
        *(["--fp16"] if half else []),
        "--tacticSources=-CUBLAS,-CUBLAS_LT,-CUDNN,+EDGE_MASK_CONVOLUTIONS,+JIT_CONVOLUTIONS",
        *["--skipInference", "--noTF32", "--inputIOFormats=fp32:chw", "--outputIOFormats=fp32:chw"],
        *["--builderOptimizationLevel=3", "--precisionConstraints=obey", "--layerPrecisions=Conv_123:fp32"],
        env={"CUDA_MODULE_LOADING": "LAZY"},
    )
    assert Path(engine).stat().st_size >= 1024
    return engine


def rife_input(height, width):
    """Stripes a few pixels wide, which show any error in the coordinates."""
    y, x = np.mgrid[:height, :width]
    frames = [0.5 + 0.4 * np.sin(0.7 * x + 0.4 * y + phase) for phase in range(6)]
    constants = [np.full(x.shape, value) for value in (0.5, 2 / (width - 1), 2 / (height - 1))]
    grids = [2 * x / (width - 1) - 1, 2 * y / (height - 1) - 1]
    return np.stack([*frames, constants[0], *grids, *constants[1:]]).astype(np.float32)


@pytest.mark.parametrize(
    ("family", "shape", "half", "dynamic"),
    [
        (models.compact, (3, 40, 56), False, True),
        (models.dpir, (4, 40, 56), True, True),
        (models.cugan, (3, 40, 56), True, False),
        (models.rife, (11, 1440, 2560), True, False),
    ],
)
def test_the_calls_of_vsmlrt(program, plugins, tmp_path, family, shape, half, dynamic):
    assert int(core.trt.Version()["tensorrt_version"]) // 10000 == 10
    assert core.trt.DeviceProperties(0)["name"].decode()
    model = family(tmp_path / "model.onnx")
    engine = build_as_vsmlrt(program, plugins, model, shape, half, dynamic)
    picture = rife_input(*shape[1:]) if family is models.rife else noise(*shape)
    picture = picture[:, :32, :48] if dynamic else picture
    options = {"device_id": 0, "use_cuda_graph": True, "num_streams": 1, "verbosity": 2}
    clip = core.trt.Model(clips_of(picture), engine, overlap=(0, 0), tilesize=picture.shape[:0:-1], **options)
    assert relative_error(planes_of(clip), expected(model, picture)) < (1e-2 if half else 1e-4)


def test_the_calls_of_vsmlrt_with_tiles_and_a_batch(program, plugins, compact, tmp_path):
    model = models.batched(tmp_path / "batch.onnx", compact, frames=2, planes=3)
    engine = build_as_vsmlrt(program, plugins, model, (6, 24, 32), half=False)
    pictures = noise(6, 37, 53).reshape(2, 3, 37, 53)
    result = core.trt.Model([*map(clip_of, pictures)], engine, (6, 6), (32, 24), flexible_output_prop="p")
    got = np.concatenate([planes_of(result["clip"].std.PropToClip(f"p{index}")) for index in range(6)])
    assert relative_error(got, np.concatenate([expected(compact, picture) for picture in pictures])) < 1e-4


def test_rife_makes_its_own_grid_in_fp32(tmp_path, device):
    model = str(models.rife(tmp_path / "rife.onnx", channels=7))
    picture = rife_input(64, 2560)[:7].astype(np.float16)
    clip = core.kiln.Model(clips_of(picture), model, device=device, level=0)
    assert np.abs(planes_of(clip) - expected(model, picture)).max() < 1e-2


def test_the_calls_of_vs_jetpack(compact, tmp_path):
    import tensorrt as trt

    release = int(core.trt.Version()["tensorrt_version_build"])
    assert trt.__version__.startswith(f"{release // 10000}.{release // 100 % 100}.{release % 100}")
    logger = trt.Logger()
    builder = trt.Builder(logger)
    network = builder.create_network()
    assert trt.OnnxParser(network, logger).parse_from_file(compact)
    network.get_input(0).shape = trt.Dims([1, 3, 20, 24])
    config = builder.create_builder_config()
    config.flags &= ~(1 << trt.BuilderFlag.TF32.value)
    config.set_tactic_sources(config.get_tactic_sources() | 1 << trt.TacticSource.JIT_CONVOLUTIONS.value)
    config.builder_optimization_level, config.avg_timing_iterations = 3, 1
    profile = builder.create_optimization_profile()
    profile.set_shape("input", *[network.get_input(0).shape] * 3)
    config.add_optimization_profile(profile)
    config.set_timing_cache(config.create_timing_cache(b""), ignore_mismatch=True)
    engine = tmp_path / "compact.engine"
    engine.write_bytes(builder.build_serialized_network(network, config))
    picture = noise(3, 37, 53)
    clip = core.trt.Model(clip_of(picture), str(engine), [6, 6], [24, 20])
    assert relative_error(planes_of(clip), expected(compact, picture)) < 1e-3


def test_an_engine_says_what_it_cannot_take(program, plugins, compact):
    engine = build_as_vsmlrt(program, plugins, compact, (3, 16, 16), False, dynamic=True)
    with pytest.raises(vs.Error, match="no valid optimization profile found for 1x3x20x20"):
        core.trt.Model(clip_of(noise(3, 20, 20)), engine)
    with pytest.raises(vs.Error, match="samples are f16, but the model takes f32"):
        core.trt.Model(clip_of(noise(3, 16, 16, np.float16)), engine)
    Path(engine).write_bytes(bytes(2000))
    with pytest.raises(vs.Error, match=r"(?s)deserialization failed.*delete"):
        core.trt.Model(clip_of(noise(3, 16, 16)), engine)


def test_any_profile_that_covers_the_shape_serves(compact, device, tmp_path):
    small, large = (
        {"input": [(1, 3, side, side) for side in sides]} for sides in [(8, 16, 16), (24, 32, 4096)]
    )
    kiln.build(compact, device=device, shapes=[small, large], level=0).save(tmp_path / "two.kiln")
    model = functools.partial(core.kiln.Model, engine_path=str(tmp_path / "two.kiln"), device=device)
    for side in (12, 40):
        picture = noise(3, side, side)
        assert relative_error(planes_of(model(clip_of(picture))), expected(compact, picture)) < 1e-3
    with pytest.raises(vs.Error, match=r"no valid optimization profile.* or "):
        model(clip_of(noise(3, 20, 20)))


def test_a_model_may_branch_on_the_picture(tmp_path, device):
    model = str(models.branching(tmp_path / "branch.onnx"))
    pictures = [noise(3, 24, 40) * brightness for brightness in (0.1, 1)]
    clip = core.kiln.Model(core.std.Interleave([*map(clip_of, pictures)]), model, device=device, level=0)
    wants = [expected(model, picture) for picture in pictures]
    for n, frame in enumerate(clip.frames()):
        assert relative_error(np.stack([np.array(plane) for plane in frame]), wants[n % 2]) < 1e-3


def test_half_clips_build_a_half_engine(compact, device):
    picture = noise(3, 16, 24, np.float16)
    clip = core.kiln.Model(clip_of(picture), compact, device=device)
    assert clip.format.id == vs.RGBH
    assert relative_error(planes_of(clip), expected(compact, picture)) < 1e-2


def test_a_real_vstrt_is_replaced_only_on_request(program, tmp_path):
    real = tmp_path / "libvstrt.so"
    real.write_text("real")
    assert "--force" in program("kiln", "vapoursynth", tmp_path, "--trt", status=1).stderr
    assert list(tmp_path.iterdir()) == [real]
    program("kiln", "vapoursynth", tmp_path)
    assert real.read_text() == "real"
    program("kiln", "vapoursynth", tmp_path, "--trt", "--force")
    program("kiln", "vapoursynth", tmp_path, "--trt")
    assert real.is_symlink()
    assert (tmp_path / "libvstrt.so.before-kiln").read_text() == "real"
