"""Inputs as people have them, and outputs as other programs read them."""

import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from skimage import data
from small_models import AFFINE, SUBTRACT, identity, save

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
PHOTO = Image.fromarray(data.astronaut()).crop((150, 60, 210, 100))
NCHW = "float[1, 3, h, w]"


@pytest.fixture
def read(cli):
    """What an input of that declaration receives from a file."""

    def through_identity(declaration, file, options=""):
        save(identity(declaration), "m.onnx")
        cli("run", "m.onnx", "--device", "cpu", "-i", f"x={file}", "-o", "y.npy", *options.split())
        return np.load("y.npy")

    return through_identity


def save_npy_version_2(path, array):
    with open(path, "wb") as file:
        np.lib.format.write_array(file, array, (2, 0))


@pytest.mark.parametrize(
    ("file", "write"),
    [
        ("größe = 1.npy", np.save),
        ("x.npy", lambda path, x: np.save(path, x.astype(">f4"))),
        ("x.npy", lambda path, x: np.save(path, np.asfortranarray(x))),
        ("x.npy", lambda path, x: np.save(path, np.asfortranarray(x, ">f8"))),
        ("x.npy", save_npy_version_2),
        ("x.npz", np.savez),
        ("x.npz", lambda path, x: np.savez_compressed(path, other=-x, x=x)),
        ("x.pb", lambda path, x: onnx.save_tensor(onnx.numpy_helper.from_array(x), path)),
        ("x.pb", lambda path, x: onnx.save_tensor(onnx.helper.make_tensor("t", 1, x.shape, x.flat), path)),
        ("x.RAW", lambda path, x: x.tofile(path)),
    ],
)
def test_arrays_are_read(read, file, write):
    write(file, X)
    assert_array_equal(read("float[2, 3, 4]", file), X, strict=True)


@pytest.mark.parametrize(
    ("declaration", "array"),
    [
        ("int64", np.array(2**60 + 1)),
        ("bool[2]", np.array([True, False])),
        ("float16[n, 2]", np.zeros((0, 2), np.float16)),
    ],
)
def test_other_types_and_shapes_are_kept(read, declaration, array):
    np.save("x.npy", array)
    assert_array_equal(read(declaration, "x.npy"), array, strict=True)


def test_a_raw_file_takes_its_shape_from_the_option(read):
    X.tofile("x.bin")
    assert_array_equal(read("float[a, b, 4]", "x.bin", "--shape x=2x3x4"), X)


def test_files_without_names_go_by_their_own_or_in_order(cli):
    save(SUBTRACT, "m.onnx")
    a, b = np.float32([5, 7]), np.float32([1, 2])
    np.savez("named.npz", b=b, a=a)
    np.savez("ordered.npz", a, b)
    np.save("a.npy", a)
    np.save("b.npy", b)
    onnx.save_tensor(onnx.numpy_helper.from_array(b, "b"), "b.pb")
    for inputs in ("named.npz", "ordered.npz", "a.npy -i b.npy", "b.npy -i a=a.npy", "b.pb -i a.npy"):
        assert cli(f"run m.onnx -i {inputs}").stdout.endswith("4 5\n")


def test_arrays_are_written(cli):
    save(AFFINE, "m.onnx")
    np.save("x.npy", np.float32([[1, 1, 1]]))
    cli("run m.onnx -i x.npy -o all.npz -o output=y.pb -o output=y.raw")
    assert {name: array.tolist() for name, array in np.load("all.npz").items()} == {
        "output": [[1, 2, 3]],
        "total": [[3]],
    }
    assert onnx.numpy_helper.to_array(onnx.load_tensor("y.pb")).tolist() == [[1, 2, 3]]
    assert np.fromfile("y.raw", np.float32).tolist() == [1, 2, 3]


def planes(picture):
    return np.asarray(picture.convert("RGB")).transpose(2, 0, 1)[None] / 255


@pytest.mark.parametrize(
    ("mode", "extension"),
    [*((mode, "png") for mode in ("RGB", "RGBA", "L", "LA", "P", "1")), ("RGB", "jpg"), ("L", "jpg")],
)
def test_pictures_enter_as_rgb_from_0_to_1(read, mode, extension):
    PHOTO.convert(mode).save(file := f"x.{extension}")
    assert_allclose(read(NCHW, file), planes(Image.open(file)), atol=1e-6)


def test_the_command_says_how_a_picture_enters(cli):
    save(identity(NCHW), "m.onnx")
    PHOTO.save("x.png")
    assert "RGB in 0..1" in cli("run m.onnx -i x.png").stderr


def test_the_command_says_that_it_normalises_no_array(cli):
    save(identity("float[2]"), "m.onnx")
    np.save("x.npy", np.ones(2))
    assert "apply only to pictures" in cli("run m.onnx -i x.npy --mean 0.5").stderr


def test_sixteen_bits_are_kept(read):
    levels = np.uint16([[0, 1, 258], [40000, 65534, 65535]])
    Image.fromarray(levels).save("x.png")
    assert_allclose(read("float[h, w]", "x.png") * 65535, levels, atol=0.01)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("file", ["x.jpg", "x.png"])
def test_exif_orientation_is_honoured(read, file, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    PHOTO.save(file, exif=exif)
    assert_allclose(read(NCHW, file), planes(ImageOps.exif_transpose(Image.open(file))), atol=1e-6)


def letterboxed():
    canvas = Image.new("RGB", (30, 30), (114, 114, 114))
    canvas.paste(PHOTO.resize((30, 20), Image.BILINEAR), (0, 5))
    return canvas


@pytest.mark.parametrize(
    ("declaration", "options", "want", "tolerance"),
    [
        ("float[n, h, w, 3]", "", planes(PHOTO).transpose(0, 2, 3, 1), 1e-6),
        ("float[n, c, h, w]", "", planes(PHOTO), 1e-6),
        ("uint8[40, 60, 3]", "", np.asarray(PHOTO), 0),
        ("float[4, h, w]", "", np.asarray(PHOTO.convert("RGBA")).transpose(2, 0, 1) / 255, 1e-6),
        ("float[1, 1, h, w]", "", planes(PHOTO.convert("L"))[:, :1], 0.51 / 255),
        (NCHW, "--bgr --range=-1:1", planes(PHOTO)[:, ::-1] * 2 - 1, 1e-6),
        (NCHW, "--range 0:255 --mean 1,2,3 --std 4", (planes(PHOTO) * 255 - [[[1]], [[2]], [[3]]]) / 4, 1e-4),
        # Pillow rounds to 8 bits after each of its two passes.
        (
            "float[1, 3, 17, 90]",
            "--resize stretch",
            planes(PHOTO.resize((90, 17), Image.BILINEAR)),
            1.01 / 255,
        ),
        ("float[1, 3, 30, 30]", "--resize letterbox", planes(letterboxed()), 1.01 / 255),
    ],
)
def test_a_picture_is_fitted_to_the_input(read, declaration, options, want, tolerance):
    PHOTO.save("x.png")
    got = read(declaration, "x.png", options)
    assert got.shape == want.shape
    assert_allclose(got, want, atol=tolerance)


def test_stray_bytes_in_a_jpeg_are_passed_over_but_hide_no_cut(cli, read):
    PHOTO.save("x.jpg")
    stray = Path("x.jpg").read_bytes().replace(b"\xff\xdb", b"abc\xff\xdb", 1)
    Path("stray.jpg").write_bytes(stray)
    Path("cut.jpg").write_bytes(stray[:-30])
    assert_array_equal(read(NCHW, "stray.jpg"), read(NCHW, "x.jpg"))
    assert "cut short" in cli("run m.onnx -i cut.jpg", status=1).stderr


def test_a_size_that_a_file_cannot_hold_takes_no_memory(cli):
    save(identity(NCHW), "m.onnx")
    np.savez_compressed("x.npz", X)
    archive = bytearray(Path("x.npz").read_bytes())
    struct.pack_into("<I", archive, archive.index(b"PK\1\2") + 24, 4 * 10**9)
    Path("x.npz").write_bytes(archive)
    assert "a size in it is wrong" in cli("run m.onnx -i x.npz", status=1).stderr
    PHOTO.save("x.jpg")
    picture = bytearray(Path("x.jpg").read_bytes())
    struct.pack_into(">HH", picture, picture.index(b"\xff\xc0") + 5, 20000, 20000)
    Path("x.jpg").write_bytes(picture)
    assert "cannot hold a picture of 20000x20000" in cli("run m.onnx -i x.jpg", status=1).stderr
    struct.pack_into(">HH", picture, picture.index(b"\xff\xc0") + 5, 30000, 30000)
    Path("x.jpg").write_bytes(picture + bytes(200_000))
    assert "30000x30000 pixels is too large" in cli("run m.onnx -i x.jpg", status=1).stderr


def test_pictures_leave_clamped_and_rounded(cli):
    save(identity("float[1, 1, 1, 5]"), "m.onnx")
    np.save("x.npy", np.reshape([-0.5, 10.4 / 255, 10.6 / 255, 1.5, np.inf], (1, 1, 1, 5)))
    cli("run m.onnx -i x.npy -o y.png")
    assert np.asarray(Image.open("y.png")).tolist() == [[0, 10, 11, 255, 255]]


@pytest.mark.parametrize(("low", "high", "warns"), [(-0.2, 1.2, False), (0, 255, True), (-1, 1, True)])
def test_a_result_in_another_range_is_pointed_out(cli, low, high, warns):
    save(identity("float[8, 8]"), "m.onnx")
    np.save("x.npy", np.linspace(low, high, 64).reshape(8, 8))
    assert ("--range" in cli("run m.onnx -i x.npy -o y.png").stderr) == warns


@pytest.mark.parametrize("options", ["", "--bgr --range 0:255", "--io-type fp16"])
def test_a_picture_comes_back_as_it_went_in(cli, options):
    save(identity(NCHW), "m.onnx")
    PHOTO.save("x.png")
    cli(f"run m.onnx -i x.png -o y=y.png -o y=y.jpg {options}")
    assert_array_equal(Image.open("y.png"), PHOTO)
    assert np.abs(planes(Image.open("y.jpg")) - planes(PHOTO)).mean() < 0.02


@pytest.mark.parametrize(
    ("declaration", "arguments", "message"),
    [
        (NCHW, "-i cut.png", "cut short"),
        (NCHW, "-i cut.jpg", "bad JPEG"),
        (NCHW, "-i cmyk.jpg", "convert it to RGB"),
        (NCHW, "-i cut.npy", "needs 96 bytes"),
        (NCHW, "-i cut.npz", "not a usable .npz"),
        (NCHW, "-i cut.pb", "cut.pb"),
        (NCHW, "-i empty.npy", "empty"),
        (NCHW, "-i text.npy", "not a plain number"),
        (NCHW, "-i m.onnx", "not a NumPy array"),
        (NCHW, "-i x.raw", "--shape x=1x3x?x?"),
        ("float[12]", "-i x.raw", "needs 48 bytes, but the file holds 96"),
        ("float[12]", "-i x.png", "not one picture"),
        ("float[1, 3, 8, 8]", "-i x.png", "--resize"),
        (NCHW, "-i x.png --mean 1,2", "for 3 channels"),
        ("float[24]", "-i x.raw -o y=y.npy -o y=y.png", "not one picture"),
        ("float[2, 2]", "-i nan.npy -o y.png", "NaN"),
        ("float[4, h, w]", "-i x.png -o y.jpg", "alpha"),
    ],
)
def test_bad_files_are_refused(cli, declaration, arguments, message):
    save(identity(declaration), "m.onnx")
    PHOTO.save("x.png")
    PHOTO.save("x.jpg")
    PHOTO.convert("CMYK").save("cmyk.jpg")
    np.save("x.npy", X)
    np.savez("x.npz", X)
    onnx.save_tensor(onnx.numpy_helper.from_array(X), "x.pb")
    X.tofile("x.raw")
    for path in list(Path().glob("x.*")):
        path.with_stem("cut").write_bytes(path.read_bytes()[:-30])
    Path("empty.npy").touch()
    np.save("text.npy", ["a"])
    np.save("nan.npy", np.full((2, 2), np.nan))
    assert message in cli(f"run m.onnx {arguments}", status=1).stderr
    assert not list(Path().glob("y.*"))
