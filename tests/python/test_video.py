"""`kiln video`, on clips that FFmpeg's generators and NumPy make."""

import fcntl
import json
import os
import re
import resource
import shutil
import signal
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import picture_models as models
import pytest

import kiln

PROGRAMS = Path(kiln.__file__).parents[2] / "bin"
VIDEO = PROGRAMS / "kiln-video"
pytestmark = pytest.mark.skipif(
    subprocess.run([VIDEO, "--help"], capture_output=True, check=False).returncode != 0,
    reason="needs FFmpeg's libraries",
)


def ffmpeg_program(name):
    found = shutil.which(name, path=f"{PROGRAMS}:{sys.prefix}/bin")
    return found or pytest.skip(f"needs {name}")


def tool(name, arguments, **options):
    command = [ffmpeg_program(name), "-v", "error", *arguments.split()]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout


def probe(file, what="-show_streams"):
    return json.loads(tool("ffprobe", f"-of json {what} {file}"))


def samples(file, dtype=np.uint8):
    if file.endswith(".y4m"):
        raw = b"".join(Path(file).read_bytes().split(b"FRAME\n")[1:])
    else:
        raw = tool("ffmpeg", f"-i {file} -map 0:v -fps_mode passthrough -f rawvideo -")
    return np.frombuffer(raw, dtype).astype(int)


def write_y4m(path, frames, size, layout="420mpeg2"):
    header = f"YUV4MPEG2 W{size[0]} H{size[1]} F25:1 Ip A1:1 C{layout}\n".encode()
    Path(path).write_bytes(header + b"".join(b"FRAME\n" + frame.tobytes() for frame in frames))


def noise_y4m(path, count, size=(64, 48)):
    """Every sample differs from its neighbours, and every colour is within RGB's range."""
    frames = np.random.default_rng(0).integers(112, 144, (count, size[0] * size[1] * 3 // 2), np.uint8)
    write_y4m(path, frames, size)
    return frames


def grey_y4m(path, levels):
    write_y4m(path, [np.repeat(np.uint8([level, 128]), [256, 128]) for level in levels], (16, 16))


@pytest.fixture
def video(cli):
    models.selection("same.onnx")
    models.compact("compact.onnx")
    return lambda arguments, **options: cli(f"video --level 0 {arguments}", **options)


@pytest.mark.parametrize(
    ("layout", "depth", "chroma", "model"),
    [
        ("420mpeg2", 8, 19 * 12, "conv.onnx"),
        ("420jpeg", 8, 19 * 12, "conv.kiln"),
        ("420p10", 10, 19 * 12, "conv.onnx"),
        ("422p10", 10, 19 * 23, "same.onnx"),
        ("444p16", 16, 37 * 23, "same.onnx"),
    ],
)
def test_an_identity_model_returns_the_colours(cli, video, device, layout, depth, chroma, model):
    models.identity_filter("conv.onnx")
    if model == "conv.kiln":
        cli(f"build conv.onnx -o conv.kiln --device {device} --level 0 --shape input=1x3x24x38")
    dtype, unit = np.uint16 if depth > 8 else np.uint8, 1 << (depth - 8)
    source = np.random.default_rng(0).integers(104 * unit, 152 * unit, (9, 37 * 23 + 2 * chroma), dtype)
    write_y4m("in.y4m", source, (37, 23), layout)
    video(f"in.y4m -m {model} -o out.y4m --device {device}")
    assert np.abs(samples("out.y4m", dtype) - source.ravel()).max() <= 1


def test_results_as_json(video, cli):
    write_y4m("in.y4m", np.full((3, 64 * 72), 128, np.uint8), (64, 48))
    report = json.loads(video("in.y4m -m same.onnx -o out.y4m --json").stdout)
    assert (report["output"], report["frames"]) == ("out.y4m", 3)
    installed = json.loads(cli("vapoursynth plugins --json").stdout)
    assert installed == {"kept": [], "linked": ["plugins/libvskiln.so"]}


def test_colours_outside_rgb_are_clipped_unless_asked(video, device):
    models.identity_filter("conv.onnx")
    source = np.random.default_rng(0).integers(0, 256, (1, 64 * 72), np.uint8)
    write_y4m("in.y4m", source, (64, 48))
    video(f"in.y4m -m conv.onnx -o kept.y4m --no-clamp --device {device}")
    assert np.abs(samples("kept.y4m") - source).max() <= 1
    video(f"in.y4m -m conv.onnx -o clipped.y4m --device {device}")
    luma = samples("clipped.y4m")[: 64 * 48]
    assert 16 <= luma.min() < luma.max() <= 235


@pytest.mark.parametrize(
    ("pixels", "tags"),
    [
        ("yuv420p", "-colorspace bt709 -color_range tv -chroma_sample_location left"),
        ("yuv420p10le", "-colorspace bt2020nc -color_range tv -chroma_sample_location topleft"),
        ("yuv422p", "-colorspace bt470bg -color_range pc -chroma_sample_location center"),
    ],
)
def test_colours_and_their_tags_survive_a_container(video, pixels, tags):
    deep = "10" in pixels
    dtype, unit = (np.uint16, 4) if deep else (np.uint8, 1)
    count = 2 * (37 * 23 + 2 * 19 * (23 if "422" in pixels else 12))
    source = np.random.default_rng(0).integers(104 * unit, 152 * unit, count, dtype)
    tool(
        "ffmpeg",
        f"-f rawvideo -s 37x23 -pix_fmt {pixels} {tags} -i - {tags} -c:v ffv1 in.mkv",
        input=source.tobytes(),
    )
    video("in.mkv -m same.onnx -o out.mkv --codec ffv1")
    assert np.abs(samples("out.mkv", dtype) - source).max() <= 1
    before, after = (probe(file)["streams"][0] for file in ("in.mkv", "out.mkv"))
    for key in ("pix_fmt", "color_space", "color_range", "chroma_location", "width", "height"):
        assert after[key] == before[key]


@pytest.mark.parametrize(("matrix", "red", "blue"), [("bt709", 0.2126, 0.0722), ("smpte170m", 0.299, 0.114)])
def test_the_model_sees_rgb_by_the_matrix(video, matrix, red, blue):
    rgb = np.array([0.8, 0.4, 0.2])
    luma = rgb @ [red, 1 - red - blue, blue]
    codes = [
        16 + 219 * luma,
        128 + 112 * (rgb[2] - luma) / (1 - blue),
        128 + 112 * (rgb[0] - luma) / (1 - red),
    ]
    ffmpeg_program("ffmpeg")
    write_y4m("in.y4m", [np.repeat(np.round(codes).astype(np.uint8), [256, 64, 64])] * 3, (16, 16))
    video(f"in.y4m -m same.onnx -o 100%/ --matrix {matrix} --segment 2")
    Path("100%").rename("pictures")
    assert np.abs(samples("pictures/%08d.png").reshape(3, 256, 3) - 255 * rgb).max() < 2
    if matrix == "bt709":
        video("pictures -m same.onnx -o back.y4m")
        assert np.abs(samples("back.y4m") - samples("in.y4m")).max() <= 1


def test_all_but_the_picture_is_kept(video):
    Path("words.srt").write_text("1\n00:00:00,100 --> 00:00:00,400\nHello\n")
    Path("about.txt").write_text(";FFMETADATA1\n[CHAPTER]\nTIMEBASE=1/10\nSTART=0\nEND=5\ntitle=Opening\n")
    Path("font.ttf").write_text("a font")
    tool(
        "ffmpeg",
        "-f lavfi -i testsrc2=s=96x64:r=25:d=1 -vf select=lt(mod(n\\,5)\\,3),setsar=4/3,"
        "format=yuv420p10le,"
        "setparams=colorspace=bt2020nc:color_primaries=bt2020:color_trc=smpte2084 "
        "-fps_mode vfr -c:v libsvtav1 -svtav1-params content-light=1000,400 picture.mkv",
    )
    tool(
        "ffmpeg",
        "-display_rotation 90 -i picture.mkv -f lavfi -i sine=d=1 -i words.srt -i about.txt "
        "-map 0 -map 1 -map 2 -map_chapters 3 "
        "-c:v copy -c:a flac -attach font.ttf -metadata:s:t mimetype=font/ttf in.mkv",
    )
    assert "HDR" in video("in.mkv -m compact.onnx -o out.mkv --segment 6").stderr
    before, after = (
        probe(file, "-show_streams -show_chapters -show_packets -show_data_hash md5")
        for file in ("in.mkv", "out.mkv")
    )

    def packets(report, stream, key):
        return [packet[key] for packet in report["packets"] if packet["stream_index"] == stream]

    assert [s["codec_type"] for s in after["streams"]] == ["video", "audio", "subtitle", "attachment"]
    assert after["streams"][3]["extradata_hash"] == before["streams"][3]["extradata_hash"]
    assert after["chapters"] == before["chapters"] != []
    for stream, key in [(0, "pts"), (1, "pts"), (1, "data_hash"), (2, "pts"), (2, "data_hash")]:
        assert packets(after, stream, key) == packets(before, stream, key) != []
    picture = after["streams"][0]
    assert (picture["width"], picture["height"], picture["sample_aspect_ratio"]) == (192, 128, "4:3")
    for key in ("pix_fmt", "color_space", "color_primaries", "color_transfer"):
        assert picture[key] == before["streams"][0][key]
    side = side_data("out.mkv")
    assert (side["rotation"], side["max_content"]) == (90, 1000)
    assert "cannot hold" in video("in.mkv -m same.onnx -o out.mp4", status=1).stderr


def decibels(file, exact):
    return 10 * np.log10(255**2 / np.mean((samples(file) - samples(exact)) ** 2))


@pytest.mark.parametrize("pixels", ["yuv420p", "yuv444p"])
def test_the_default_encode_keeps_grain(video, pixels):
    tool("ffmpeg", f"-f lavfi -i color=gray:s=96x64:d=0.8,format={pixels},noise=alls=5:allf=t in.y4m")
    video("in.y4m -m same.onnx -o out.mkv")
    assert decibels("out.mkv", "in.y4m") >= 42


def test_encoding(video):
    tool("ffmpeg", "-f lavfi -i testsrc2=s=160x96:d=0.6 in.y4m")
    video("in.y4m -m compact.onnx -o exact.y4m")
    video("in.y4m -m compact.onnx -o default.mp4")
    assert decibels("default.mp4", "exact.y4m") >= 42
    settings = " ".join(f"--encoder-option {setting}" for setting in ("bf=2", "q=1", "qmin=1"))
    video(f"in.y4m -m compact.onnx -o reordered.mp4 --codec mpeg4 {settings} --segment 6")
    assert decibels("reordered.mp4", "exact.y4m") >= 40
    video("in.y4m -m same.onnx -o small.mkv --size 120x72 --quality 40")
    assert probe("small.mkv")["streams"][0]["width"] == 120


@pytest.mark.parametrize(
    ("output", "message"),
    [("out.mov", "cannot hold av1"), ("out.ts", "cannot hold av1"), ("out.mkv --codec nothing", "--ffmpeg")],
)
def test_an_output_that_cannot_work_is_refused_before_the_first_frame(video, output, message):
    ffmpeg_program("ffmpeg")
    noise_y4m("in.y4m", 2)
    assert message in video(f"in.y4m -m same.onnx --segment 1 -o {output}", status=1).stderr
    assert not list(Path().glob("out*"))


@pytest.mark.parametrize(
    ("model", "options", "report"),
    [
        ("compact.onnx", "--memory 2", "overlap 14, alignment 2"),
        ("unet.onnx", "--tile 176", "alignment 8"),
    ],
)
def test_tiles_give_the_same_frames(video, device, model, options, report):
    models.dpir("unet.onnx", channels=3)
    noise_y4m("in.y4m", 3, (250, 130))
    common = f"in.y4m -m {model} --precision fp32"
    assert "one tile" in video(f"{common} -o whole.y4m --device {device}").stderr
    told = video(f"{common} -o tiled.y4m {options} --device {device},{device}").stderr
    assert "tiles of" in told
    assert report in told
    assert np.abs(samples("tiled.y4m") - samples("whole.y4m")).max() <= 1


@pytest.mark.parametrize("seed", range(80, 80 + int(os.environ.get("KILN_RANDOM_COUNT", "8"))))
def test_the_derived_overlap_leaves_no_seams(video, seed):
    models.random_local("random.onnx", seed)
    source = np.random.default_rng(seed).integers(26000, 40000, (1, 3 * 120 * 128), np.uint16)
    write_y4m("in.y4m", source, (128, 120), "444p16")
    common = "in.y4m -m random.onnx --device cpu"
    video(f"{common} -o whole.y4m")
    assert "tiles of" in video(f"{common} -o tiled.y4m --tile 96").stderr
    assert np.abs(samples("tiled.y4m", np.uint16) - samples("whole.y4m", np.uint16)).max() <= 1


def test_a_global_mean_is_tiled_only_on_request(video):
    models.cugan("gated.onnx")
    noise_y4m("in.y4m", 1, (320, 240))
    assert "GlobalAveragePool" in video("in.y4m -m gated.onnx -o out.y4m --memory 8", status=1).stderr
    assert "seams" in video("in.y4m -m gated.onnx -o out.y4m --tile 200").stderr


@pytest.mark.parametrize(
    ("operator", "operands", "attributes"),
    [
        ("Slice", [[-1], [-9999], [3], [-1]], {}),
        ("Pad", [[0, 0, 0, 2, 0, 0, 0, -2]], {"mode": "wrap"}),
        ("Mul", [np.linspace(0, 1, 64, dtype=np.float32)], {}),
    ],
)
def test_flips_wraps_and_coordinates_are_not_local(video, operator, operands, attributes):
    net = models.Net(3, (48, 64))
    constants = [net.constant(values, np.asarray(values).dtype) for values in operands]
    net.save(net.op(operator, "input", *constants, **attributes), "fixed.onnx", opset=19)
    noise_y4m("in.y4m", 1, (128, 48))
    assert f"{operator} looks beyond" in video("in.y4m -m fixed.onnx -o out.y4m", status=1).stderr


def test_a_model_of_luma_and_pipes(video):
    models.selection("luma.onnx", 1, 0, 1, scale=2)
    source = noise_y4m("in.y4m", 1)[0]
    command = [VIDEO, "-", "-m", "luma.onnx", "-o", "-"]
    piped = subprocess.run(
        command, input=Path("in.y4m").read_bytes(), stdout=subprocess.PIPE, check=True
    ).stdout
    result = np.frombuffer(piped.split(b"FRAME\n", 1)[1], np.uint8)
    assert (result[: 128 * 96].reshape(96, 128)[::2, ::2] == source[: 64 * 48].reshape(48, 64)).all()
    chroma = source[64 * 48 :].reshape(2, 24, 32).astype(float)
    between = (
        np.array([0.75, 0.25]) @ chroma[:, 4:6, 4:6] @ [0.625, 0.375]
    )  # sited left, and centred vertically
    assert np.abs(result[128 * 96 :].reshape(2, 48, 64)[:, 9, 9] - between).max() <= 0.5


def test_a_reader_may_splice_frames_onward_and_read_them_late(video):
    source = noise_y4m("in.y4m", 60, (16, 16))
    later, onward = os.pipe()
    fcntl.fcntl(onward, fcntl.F_SETPIPE_SZ, 1 << 20)
    with subprocess.Popen([VIDEO, "in.y4m", "-m", "same.onnx", "-o", "-"], stdout=subprocess.PIPE) as process:
        while os.splice(process.stdout.fileno(), onward, 1 << 20):
            pass
    os.close(onward)
    with open(later, "rb") as pipe:
        Path("out.y4m").write_bytes(pipe.read())
    assert np.abs(samples("out.y4m") - source.ravel()).max() <= 1


@pytest.mark.parametrize(("begin", "want"), [(0, [40, 40, 50, 60]), (6, [50, 60, 70, 70])])
def test_a_model_of_several_frames(video, begin, want):
    models.selection("window.onnx", 9, begin, begin + 3)
    grey_y4m("in.y4m", [40, 50, 60, 70])
    video("in.y4m -m window.onnx -o out.y4m")
    assert list(samples("out.y4m")[::384]) == want


def test_interpolation_skips_cuts(video):
    ffmpeg_program("ffmpeg")
    models.cross_fade("fade.onnx")
    grey_y4m("in.y4m", [40, 52, 200, 191])
    video("in.y4m -m fade.onnx -o out.mkv --interpolate 3 --codec ffv1")
    assert list(samples("out.mkv")[::384]) == [40, 44, 48, 52, 52, 52, 200, 197, 194, 191, 191, 191]
    times = [packet["pts"] for packet in probe("out.mkv", "-show_packets")["packets"]]
    assert times == [round(n * 40 / 3) for n in range(12)]


def test_interpolation_supplies_the_grids_of_rife(video):
    net = models.Net(11)
    where = net.op("Transpose", net.channels("input", 7, 9), perm=[0, 2, 3, 1])
    net.save(net.op("GridSample", net.channels("input", 3, 6), where, align_corners=1), "later.onnx")
    source = noise_y4m("in.y4m", 2)
    video("in.y4m -m later.onnx -o out.y4m --interpolate 2")
    assert np.abs(samples("out.y4m").reshape(4, -1)[1] - source[1]).max() <= 1


@pytest.mark.parametrize("channels", [7, 11])
def test_rife_counts_past_2048_in_fp16(video, device, channels):
    models.rife("rife.onnx", channels)
    noise_y4m("in.y4m", 2, (2560, 16))
    job = "in.y4m -m rife.onnx --interpolate 2"
    video(f"{job} -o narrow.y4m --precision fp16 --device {device}")
    video(f"{job} -o wide.y4m --precision fp32 --device cpu")
    assert np.abs(samples("narrow.y4m") - samples("wide.y4m")).max() <= 1


def test_a_full_disk_loses_nothing_and_the_job_resumes(video):
    noise_y4m("in.y4m", 40)
    video("in.y4m -m compact.onnx -o whole.y4m")
    Path("out.y4m").write_text("earlier")
    job = "in.y4m -m compact.onnx -o out.y4m --segment 8"
    assert "--overwrite" in video(job, status=1).stderr

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    assert "cannot write" in video(f"{job} --overwrite", status=1, preexec_fn=limit_files).stderr
    assert Path("out.y4m").read_text() == "earlier"
    job += " --overwrite --resume"
    assert "options changed" in video(f"{job} --tile 40", status=1).stderr
    assert "model changed" in video(job.replace("compact", "same"), status=1).stderr
    assert "source changed" in video(job.replace("in.y4m", "whole.y4m"), status=1).stderr
    assert "carrying on from 16 finished frames" in video(job).stderr
    assert Path("out.y4m").read_bytes() == Path("whole.y4m").read_bytes()
    assert not Path("out.y4m.part").exists()


def test_an_interrupted_encode_resumes(video):
    source = noise_y4m("in.y4m", 12)
    Path("encoder").write_text(
        f"#!/bin/sh\n[ -e out.mkv.part/0.times -a -e hold ] && kill -INT $PPID && exit 1\n"
        f'exec {ffmpeg_program("ffmpeg")} "$@"\n'
    )
    Path("encoder").chmod(0o755)
    Path("hold").touch()
    job = "in.y4m -m same.onnx -o out.mkv --segment 5 --codec ffv1 --ffmpeg ./encoder"
    video(job, status=-signal.SIGINT, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    Path("hold").unlink()
    assert not Path("out.mkv").exists()
    assert "5 finished frames" in video(job, status=1).stderr
    video(f"{job} --resume")
    assert np.abs(samples("out.mkv") - source.ravel()).max() <= 1


@pytest.mark.parametrize("output", ["out.mkv --codec ffv1", "out/"])
def test_processes_share_a_job_by_segments(video, output):
    ffmpeg_program("ffmpeg")
    noise_y4m("in.y4m", 23)
    job = f"in.y4m -m compact.onnx --segment 4 -o {output}"
    video(job.replace("out", "whole"))
    video(f"{job} --segments 0:0")
    assert "options changed" in video(f"{job} --resume --segments 0: --tile 40", status=1).stderr
    with ThreadPoolExecutor() as pool:
        told = list(
            pool.map(lambda part: video(f"{job} --resume --segments {part}").stderr, ["0::2", "1:4:2"])
        )
    assert ["12 frames at" in told[0], "8 frames at" in told[1]] == [True, True]
    assert [path.suffix for path in Path().glob("out*")] == [".part"]
    assert "3 frames at" in video(f"{job} --resume --segments 3:99").stderr
    assert "running on" not in video(f"{job} --resume").stderr
    file = output.split()[0].replace("/", "/%08d.png")
    assert np.array_equal(samples(file), samples(file.replace("out", "whole")))


def test_a_folder_is_read_in_the_order_of_its_numbers(video):
    Path("100%d [a]").mkdir()
    grey_y4m("in.y4m", range(40, 160, 10))
    tool("ffmpeg", "-i in.y4m -f image2 -c:v png frame%d.PNG")
    for picture in Path().glob("*.PNG"):
        picture.rename("100%d [a]" / picture)
    Path("100%d [a]/._frame1.PNG").write_text("what macOS leaves")
    job = [VIDEO, "100%d [a]", "-m", "same.onnx", "-o", "out.y4m", "--rate", "30000/1001"]
    subprocess.run(job, check=True)
    assert b" F30000:1001 " in Path("out.y4m").read_bytes()
    assert np.abs(samples("out.y4m")[::384] - range(40, 160, 10)).max() <= 1
    Path("100%d [a]/frame10.PNG").write_bytes(Path("100%d [a]/frame10.PNG").read_bytes()[:60])
    told = subprocess.run([*job, "--overwrite"], capture_output=True, text=True, check=False).stderr
    assert "frame10.PNG is damaged at frame 9" in told


def test_memory_is_flat(video, device):
    def peak_kib(count):
        noise_y4m("in.y4m", count, (32, 32))
        job = f"kiln-video in.y4m -m same.onnx -o {count}.y4m --level 0 --device {device}"
        # A process starts with its parent's peak, so a small parent stands between.
        script = (
            "import os, sys; print(os.wait4(os.posix_spawn(sys.argv[1], sys.argv[2:], os.environ), 0)[2][2])"
        )
        peak = int(subprocess.check_output([sys.executable, "-IS", "-c", script, VIDEO, *job.split()]))
        assert samples(f"{count}.y4m").size == count * 32 * 48
        return peak

    peak_kib(1)  # fills the cache
    assert peak_kib(10_000) - peak_kib(500) < 4096


def test_an_overflow_stops_the_job_at_its_frame(video, device):
    if device == "cpu":
        pytest.skip("the CPU computes in fp32")
    models.overflowing("large.onnx")
    grey_y4m("in.y4m", [16] * 9 + [235] + [16] * 9)
    told = video(f"in.y4m -m large.onnx -o out.y4m --device {device}", status=1).stderr
    assert re.search(r"frame 9: .*Conv_0", told)
    assert not Path("out.y4m").exists()


def test_an_interlaced_source_gets_a_warning(video):
    grey_y4m("in.y4m", [40])
    Path("in.y4m").write_bytes(Path("in.y4m").read_bytes().replace(b" Ip ", b" It "))
    assert "interlaced" in video("in.y4m -m same.onnx -o out.y4m").stderr


def test_damage_is_reported_by_frame(video):
    noise_y4m("in.y4m", 80)
    tool("ffmpeg", "-i in.y4m -c:v ffv1 in.mkv")
    for name in ("in.y4m", "in.mkv"):
        whole = Path(name).read_bytes()
        Path(name).write_bytes(whole[: len(whole) * 21 // 160])
        assert "damaged at frame 10" in video(f"{name} -m same.onnx -o out.y4m", status=1).stderr
    assert not list(Path().glob("out*"))
    job = "in.mkv -m same.onnx -o out.y4m --segment 4"
    video(job, status=1)
    assert "warning: in.mkv is damaged at frame 10" in video(f"{job} --resume --accept-damage").stderr
    assert samples("out.y4m").size == 10 * 64 * 72
    assert "would replace" in video("in.y4m -m same.onnx -o in.y4m --overwrite", status=1).stderr


def test_damage_that_the_decoder_hides_gets_a_warning(video):
    noise_y4m("in.y4m", 40)
    tool("ffmpeg", "-i in.y4m -c:v ffv1 -level 3 in.mkv")
    assert "damaged" not in video("in.mkv -m same.onnx -o intact.y4m").stderr
    damaged = bytearray(Path("in.mkv").read_bytes())
    damaged[int(probe("in.mkv", "-show_packets")["packets"][30]["pos"]) + 200] ^= 1
    Path("in.mkv").write_bytes(damaged)
    told = re.search(r"damaged at frame (\d+)", video("in.mkv -m same.onnx -o out.y4m").stderr)
    assert 30 - 17 <= int(told[1]) <= 30  # a decoder works on up to 17 frames at once


RAMP = np.tile(np.arange(32, 224, 3, dtype=np.uint8), 48)


@pytest.mark.parametrize(("tags", "kept"), [("-color_range tv", "tv"), ("-color_range pc", "pc"), ("", "pc")])
def test_grey_keeps_its_levels(video, tags, kept):
    tool(
        "ffmpeg",
        f"-f rawvideo -s 64x48 -pix_fmt gray {tags} -i - {tags} -c:v ffv1 in.mkv",
        input=RAMP.tobytes(),
    )
    video("in.mkv -m same.onnx -o out.mkv --codec ffv1")
    assert probe("out.mkv")["streams"][0]["color_range"] == kept
    assert np.abs(samples("out.mkv")[: RAMP.size] - RAMP).max() <= 1


def test_a_folder_may_mix_grey_and_colour(video):
    Path("in").mkdir()
    for number, pixels in [(1, "gray"), (2, "rgb24")]:
        tool(
            "ffmpeg",
            f"-f lavfi -i color=0xc84632:s=1280x16,format=rgb24 -frames 1 -pix_fmt {pixels} in/{number}.png",
        )
    video("in -m same.onnx -o out/")
    assert np.abs(samples("out/00000002.png") - samples("in/2.png")).max() <= 2


def test_tags_that_change_on_the_way_are_followed(video):
    source = "-f lavfi -i color=0xc84632:s=64x48,format=rgb24 -frames 1 -pix_fmt yuv420p -c:v libvpx-vp9"
    source += " -lossless 1"
    tool("ffmpeg", f"{source} -colorspace bt709 -color_range tv a.ivf")
    tool("ffmpeg", f"{source} -colorspace bt470bg -color_range pc b.ivf")
    Path("in.ivf").write_bytes(Path("a.ivf").read_bytes() + Path("b.ivf").read_bytes()[32:])
    video("in.ivf -m same.onnx -o out.y4m")
    first, second = samples("out.y4m").reshape(2, -1)
    assert np.abs(first - second).max() <= 2


def test_an_empty_packet_is_neither_damage_nor_the_end(video):
    picture = tool("ffmpeg", "-f lavfi -i testsrc=s=64x48 -frames 1 -c:v msmpeg4 -f rawvideo -")
    header = struct.pack("<4sHH4sHHIIQ", b"DKIF", 0, 32, b"MP43", 64, 48, 25, 1, 4)
    packets = [
        struct.pack("<IQ", len(data), i) + data for i, data in enumerate([picture, b"", picture, picture])
    ]
    Path("in.ivf").write_bytes(header + b"".join(packets))
    assert json.loads(video("in.ivf -m same.onnx -o out.y4m --json").stdout)["frames"] == 3


def side_data(file):
    entries = probe(file)["streams"][0].get("side_data_list", [])
    return {key: value for entry in entries for key, value in entry.items()}


def test_cropping_grows_with_the_picture(video):
    tool("ffmpeg", "-f lavfi -i testsrc=s=64x48,setsar=0 -frames 1 -c:v ffv1 -write_crc32 0 whole.mkv")
    display_unit, crop_top = b"\x54\xb2\x81\x04", b"\x54\xbb\x81\x04"
    Path("in.mkv").write_bytes(Path("whole.mkv").read_bytes().replace(display_unit, crop_top))
    video("in.mkv -m compact.onnx -o out.mkv --codec ffv1")
    assert [side_data(file).get("crop_top") for file in ("in.mkv", "out.mkv")] == [4, 8]


def test_a_rotation_in_the_bitstream_is_kept(video):
    plain = tool(
        "ffmpeg", "-f lavfi -i testsrc=s=64x48 -frames 2 -pix_fmt yuv420p -c:v libopenh264 -f h264 -"
    )
    quarter_turn, key_frame = b"\0\0\0\1\x06\x2f\x03\x08\x00\x09\x80", b"\0\0\0\1\x65"
    Path("in.h264").write_bytes(plain.replace(key_frame, quarter_turn + key_frame))
    video("in.h264 -m same.onnx -o out.mkv --codec ffv1")
    assert side_data("out.mkv").get("rotation") == 90


def test_a_file_with_only_decoding_times_is_whole(video):
    tool("ffmpeg", "-f lavfi -i testsrc=s=64x48:r=5 -frames 15 -pix_fmt yuv420p -c:v libopenh264 in.avi")
    assert json.loads(video("in.avi -m same.onnx -o out.y4m --json").stdout)["frames"] == 15


def test_files_joined_end_to_end_keep_their_sound(video):
    tool("ffmpeg", "-f lavfi -i testsrc=s=64x48:d=2 -f lavfi -i sine=d=2 -c:v mpeg2video -c:a mp2 part.ts")
    Path("in.ts").write_bytes(Path("part.ts").read_bytes() * 3)
    video("in.ts -m same.onnx -o out.mkv --codec ffv1")
    for kind, step in (("v", 1 / 25), ("a", 1152 / 44100)):
        packets = probe("out.mkv", f"-select_streams {kind} -show_packets")["packets"]
        times = [float(packet["pts_time"]) for packet in packets]
        np.testing.assert_allclose(np.diff(times), step, atol=2e-3)
        assert times[-1] - times[0] == pytest.approx(6, abs=0.05)


LATE_START = "-f lavfi -i testsrc=s=64x48:r=5:d=10 -pix_fmt yuv420p -c:v libopenh264 -output_ts_offset 100"


@pytest.mark.parametrize(
    "output",
    [
        "in.mp4",
        "-movflags frag_keyframe+empty_moov in.mp4",
        "-g 5 -movflags frag_keyframe in.mp4",
        "in.mov",
        "in.mkv",
        "in.flv",
        "in.nut",
        "in.ts",
        "in.avi",
    ],
)
def test_a_file_that_starts_late_is_whole(video, output):
    tool("ffmpeg", f"{LATE_START} {output}")
    assert json.loads(video(f"{output.split()[-1]} -m same.onnx -o out.y4m --json").stdout)["frames"] == 50


def test_a_file_that_starts_late_may_be_cut_short(video):
    tool("ffmpeg", f"{LATE_START} -movflags faststart whole.mp4")
    cut = int(probe("whole.mp4", "-show_packets")["packets"][20]["pos"])
    Path("in.mp4").write_bytes(Path("whole.mp4").read_bytes()[:cut])
    assert "ends after 4.0 of 10.0 seconds" in video("in.mp4 -m same.onnx -o out.y4m", status=1).stderr


def test_the_colour_profile_of_pictures_is_kept(video):
    cms = pytest.importorskip("PIL.ImageCms")
    profile = cms.ImageCmsProfile(cms.createProfile("sRGB")).tobytes()
    Path("in").mkdir()
    pytest.importorskip("PIL.Image").new("RGB", (64, 48), "teal").save("in/0.png", icc_profile=profile)
    assert "ICC" not in video("in -m same.onnx -o out.mp4").stderr
    assert profile in Path("out.mp4").read_bytes()
    assert probe("out.mp4")["streams"][0]["color_space"] == "bt709"
    assert "ICC profile is dropped" in video("in -m same.onnx -o out.mkv").stderr
