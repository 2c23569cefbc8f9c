"""The search among build routes, through trtexec and `kiln tune`."""

import json
import re
import shlex
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from small_models import AFFINE, save

import kiln

CACHE = Path("best_config.json")
TRIALS = Path("best_config.json.trials")
QUICK = ["--onnx=m.onnx", "--duration=0", "--warmUp=0"]
RESUME = ["--continue", f"--tuningCacheFile={CACHE}"]
TWO_KNOBS = "--tuneBuildRoutes=-level=[0|3] -tf32=[on|off]"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(AFFINE, "m.onnx")


@pytest.fixture
def trtexec(program):
    return lambda *flags, **options: program("trtexec", *QUICK, *flags, **options)


def trials(path=CACHE):
    return [json.loads(line) for line in Path(path).read_text().splitlines()[1:]]


def rewrite(changes, tail=""):
    """Keeps the first trials, with some of their fields replaced."""
    lines = [json.dumps(trial | change) for trial, change in zip(trials(), changes, strict=False)]
    CACHE.write_text("\n".join([CACHE.read_text().splitlines()[0], *lines, tail]))


def built_route(path):
    settings = kiln.load(path).settings
    return f"-level={settings['level']} -tf32={settings['tf32']}"


@pytest.mark.parametrize(
    ("search", "routes"),
    [("fast", ["3 on", "3 off", "0 on", "1 on"]), ("full", ["0 off", "0 on", "1 off", "1 on"])],
)
def test_a_dry_run_lists_the_routes(trtexec, search, routes):
    Path("routes").write_bytes(b"\xef\xbb\xbf-level=[0 | 1]\r\n\r\n-precision=fp16 -tf32=[off|on]\r\n")
    output = trtexec("--tuneBuildRouteFile=routes", f"--tuningSearch={search}", "--dryRun").stdout
    listed = re.findall(r"\[(\d)\]:-level=(\d) -precision=fp16 -tf32=(\w+)", output)
    assert listed == [(str(i), *route.split()) for i, route in enumerate(routes)]
    assert not CACHE.exists()


def test_a_dry_run_gives_json(program):
    output = program("kiln", "tune", "--routes=-tf32=[off]", "--dry-run", "--json").stdout
    assert json.loads(output) == {"routes": ["-tf32=on", "-tf32=off"]}


def test_knobs_are_described_and_set(program, trtexec):
    output = program("trtexec", "--helpBuildRoute=tf32").stdout
    (knob,) = json.loads(output[output.index("{") : output.rindex("}") + 1])["tuner_options"]
    assert (knob["allowed_values"], knob["default_value"]) == ("-tf32=[on|off]", "on")
    assert "-half_sums" in program("trtexec", "--helpBuildRoute").stdout
    trtexec("--setBuildRoute=-level=1 -tf32=off", "--builderOptimizationLevel=2", "--saveEngine=e")
    assert built_route("e") == "-level=1 -tf32=off"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--tuneBuildRoutes=-level", "is not -KNOB=VALUE"),
        ("--tuneBuildRoutes=-level=[0|1]x", "is not -KNOB=VALUE"),
        ("--tuneBuildRoutes=-levle=1", "did you mean '-level'"),
        ("--tuneBuildRoutes=-level=[]", "has no value"),
        ("--tuneBuildRoutes=-level=[0|]", "not ''"),
        ("--tuneBuildRoutes=-level=[0|...]", "not '...'"),
        ("--tuneBuildRoutes=-level=[1|1]", "twice"),
        ("--tuneBuildRoutes=-threads=[1|2]", "fixed but not searched"),
        ("--tuneBuildRoutes=-level=1 --tuningSearch=mixed --dryRun", "depend on its timings"),
        ("--tuneBuildRoutes=-level=1 --tuneBuildRouteFile=f", "exclude each other"),
        ("--tuneBuildRoutes=-level=1 --skipInference", "needs inference"),
        ("--tuneBuildRoutes=-level=1 --saveAllEngines", "needs --saveEngine"),
        ("--tuneBuildRoutes=-level=1 --saveEngine=m.onnx", "would be overwritten"),
        ("--setBuildRoute=-level=[0|1]", "one value"),
        ("--helpBuildRoute=none", "no knob"),
        ("--dryRun", "needs --tuneBuildRoutes"),
        ("--continue --tuningCacheFile=c", "nothing else"),
    ],
)
def test_bad_searches_are_refused(trtexec, flags, message):
    assert message in trtexec(*flags.split(), status=1).stderr
    assert not CACHE.exists()


def test_the_fastest_is_saved_and_nothing_is_left_behind(trtexec):
    output = trtexec(TWO_KNOBS, "--tuningSearch=full", "--saveEngine=e", "--saveAllEngines").stdout
    best = min(trials(), key=lambda trial: trial["gpu_time"])
    assert f"Best iteration: {best['build_route']} (" in output
    assert "Tuning summary: 4 / 4 iterations succeeded." in output
    assert re.findall(r"&&&& TASK_(\w+) \[iter=\d\] BuildRoute = '-", output) == ["BEGIN", "END"] * 4
    assert Path("e").read_bytes() == Path(f"e.iter{best['iter']}").read_bytes()
    assert [built_route(f"e.iter{i}") for i in range(4)] == [trial["build_route"] for trial in trials()]
    assert not TRIALS.exists()


def test_the_score_is_the_mean_of_the_timed_runs(program):
    flags = "--onnx=m.onnx --duration=0 --warmUp=20 --tuningResultFile=r.json --exportTimes=t.json"
    program("trtexec", *flags.split())
    timed = [query["computeMs"] for query in json.loads(Path("t.json").read_text())]
    assert json.loads(Path("r.json").read_text())["gpu_time_ms"] == pytest.approx(np.mean(timed))


def test_resuming_keeps_the_best_drops_a_torn_line_and_works_from_anywhere(program, trtexec):
    trtexec(TWO_KNOBS, "--saveEngine=e")
    rewrite([{"gpu_time": 1e3}, {"gpu_time": 1e-9}], tail='{"iter":2,"build_route":"-level=0 -tf32=on"')
    Path("elsewhere").mkdir()
    for _ in ("unfinished", "finished"):
        Path("e").unlink()
        output = program("trtexec", "--continue", f"--tuningCacheFile=../{CACHE}", cwd="elsewhere").stdout
        assert "Best iteration: -level=3 -tf32=off" in output
        assert built_route("e") == "-level=3 -tf32=off"
        assert [trial["iter"] for trial in trials()] == [0, 1, 2]


@pytest.mark.parametrize(
    ("third", "more"),
    [
        ({"gpu_time": 1}, ["-level=0 -tf32=off"]),
        ({"gpu_time": 9}, []),
        ({"gpu_time": 1, "accuracy_failed": True}, []),
    ],
)
def test_mixed_combines_only_valid_improvements(program, trtexec, third, more):
    trtexec(TWO_KNOBS, "--tuningSearch=mixed")
    rewrite([{"gpu_time": 5}, {"gpu_time": 2}, third])
    program("trtexec", *RESUME)
    assert [(trial["iter"], trial["build_route"]) for trial in trials()[3:]] == list(enumerate(more, 3))


def test_a_record_is_neither_overwritten_nor_resumed_with_other_files(program, trtexec):
    trtexec(TWO_KNOBS, "--tuningTimeOut=0")
    assert len(trials()) == 1
    record = CACHE.read_text()
    assert "already exists" in trtexec(TWO_KNOBS, status=1).stderr
    save(AFFINE.replace("{1, 2, 3}", "{1, 2, 4}"), "m.onnx")
    assert "m.onnx has changed" in program("trtexec", *RESUME, status=1).stderr
    assert CACHE.read_text() == record
    for text, message in [(record.replace(kiln.__version__, "0.0.0"), "written by"), ("notes", "damaged")]:
        CACHE.write_text(text)
        assert message in program("trtexec", *RESUME, status=1).stderr
        assert CACHE.read_text() == text


def test_resuming_notices_other_weights_and_another_device(program, trtexec):
    model = onnx.load("m.onnx")
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([1, 2, 3]), "scale"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    trtexec(TWO_KNOBS, "--tuningTimeOut=0")
    program("kiln", "tune", "m.onnx", "--routes=-level=[0]", "--seconds=0", "--time-limit=0", "--record=r")
    resumptions = {CACHE: ("trtexec", *RESUME), Path("r"): ("kiln", "tune", "--continue=r")}

    np.float32([1, 2, 4]).tofile("weights")
    assert all("weights has changed" in program(*words, status=1).stderr for words in resumptions.values())
    np.float32([1, 2, 3]).tofile("weights")
    for record, words in resumptions.items():
        text = record.read_text()
        record.write_text(text.replace('"device_description":"', '"device_description":"an older '))
        assert "timed on an older" in program(*words, status=1).stderr
        record.write_text(text)
        if kiln.devices() != ["cpu"]:
            assert "is now" in program(*words, status=1, env={"CUDA_VISIBLE_DEVICES": ""}).stderr
        program(*words)


def test_the_first_line_describes_the_search(trtexec):
    np.float32([1, 2, 3]).tofile("x.raw")
    np.float32([6]).tofile("y.raw")
    check = "--loadInputs=input:x.raw --loadRefOutputs=total:y.raw --accuracyThreshold=0.5 --atol=0.25"
    result = trtexec(TWO_KNOBS, "--tuningTimeOut=0", "--saveEngine=e", *check.split())
    header, here = json.loads(CACHE.read_text().splitlines()[0]), Path.cwd()
    assert shlex.split(header["command_line"]) == list(map(str, result.args))
    assert (header["accuracy_algorithm"], header["searching_algorithm"]) == ("l0", "fast")
    assert header["accuracy_parameter"] == {"atol": 0.25, "rtol": 1e-5, "epsilon": 0.5}
    assert "-level=3" in header["default_build_route"].split()
    assert header["files"] == {
        "onnx": f"{here}/m.onnx",
        "save_engine": f"{here}/e",
        "inputs": [{"input": f"{here}/x.raw"}],
        "ref_outputs": [{"total": f"{here}/y.raw"}],
    }
    assert {f"--onnx={here}/m.onnx", f"--loadInputs='input':{here}/x.raw"} < set(header["argv"])


def test_a_hung_trial_is_killed_and_recorded(program):
    flags = "--onnx=m.onnx --duration=-1 --tuneBuildRoutes=-tf32=[off] --tuningTrialTimeOut=0.1"
    assert program("trtexec", *flags.split(), status=1).stdout.count("TASK_ABORT") == 2
    recorded = [(trial["crash"], trial["gpu_time"], trial["error_message"]) for trial in trials()]
    assert recorded == [(True, None, "killed at its deadline of 0.1 s")] * 2


def test_a_killed_search_is_resumed(program):
    flags = ["--onnx=m.onnx", "--duration=0", "--warmUp=100", TWO_KNOBS, "--saveEngine=e"]
    with subprocess.Popen([program("trtexec").args[0], *flags], stdout=subprocess.DEVNULL) as search:
        while search.poll() is None and not (CACHE.exists() and CACHE.read_text().count("\n") > 1):
            time.sleep(0.01)
        search.kill()
    before = trials()
    output = program("trtexec", *RESUME).stdout
    assert trials()[: len(before)] == before
    assert output.count("TASK_BEGIN") == 3 - len(before)
    assert built_route("e") == min(trials(), key=lambda trial: trial["gpu_time"])["build_route"]


def test_a_route_that_fails_validation_never_wins(trtexec):
    np.float32([1, 2, 3]).tofile("x.raw")
    np.float32([7]).tofile("wrong.raw")
    check = "--loadInputs=input:x.raw --loadRefOutputs=total:wrong.raw --accuracyThreshold=0.5"
    result = trtexec("--tuneBuildRoutes=-level=0", "--saveEngine=e", *check.split(), status=1)
    assert "none of the 1 trials" in result.stderr
    assert [(trial["crash"], trial["accuracy_loss"]) for trial in trials()] == [(False, {"total": 1})]
    assert not Path("e").exists()


def test_kiln_tune_keeps_to_the_limit_and_resumes(program):
    save(
        "f (float[n, 64] x) => (float[n, 64] y) <int64[2] size = {64, 64}> {"
        " w = ConstantOfShape<value = float[1] {0.3}>(size) t = MatMul(x, w) y = MatMul(t, w) }",
        "m.onnx",
    )
    np.save("x.npy", np.random.default_rng(0).random((4, 64), np.float32))
    flags = "--device cpu --knob emulate-narrow=1 --input x.npy --max-error 1e-5 --seconds 0 --time-limit 0"
    program("kiln", "tune", "m.onnx", "--routes", "-precision=[bf16]", "--json", *flags.split())
    assert "excludes" in program("kiln", "tune", "--continue", "m.kiln.jsonl", "--level", 0, status=2).stderr
    report = json.loads(program("kiln", "tune", "--continue", "m.kiln.jsonl", "--json").stdout)
    assert (report["route"], report["trials"], report["valid_trials"]) == ("-precision=fp32", 2, 1)
    assert trials("m.kiln.jsonl")[1]["accuracy_loss"]["y"] > 1e-5
    engine = kiln.load("m.kiln", device="cpu")
    assert engine.settings["precision"] == "f32"
    assert engine.run({"x": np.ones((9, 64), np.float32)})["y"].shape == (9, 64)
