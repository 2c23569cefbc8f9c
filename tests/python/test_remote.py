"""Tuning on another machine, which here is this one behind an OpenSSH server."""

import json
import os
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
import ssh_server
from numpy.testing import assert_allclose
from small_models import SEQUENCE, conv, save
from ssh_server import USER

import kiln

# Nothing in it may be run, split or expanded.
ODD_FOLDER = 'it\'s $(touch ran) `touch ran` "é" *;\\ & x=1'
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def server(tmp_path_factory, program):
    folder = tmp_path_factory.mktemp("ssh")
    (folder / ODD_FOLDER).mkdir()
    (folder / ODD_FOLDER / "kiln").symlink_to(program("kiln").args[0])
    with ssh_server.serve(folder) as port:
        yield folder, port


@pytest.fixture
def address(server, cli, monkeypatch):
    folder, port = server
    monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
    save(conv(16), "m.onnx")

    def make(user=USER, path=folder / ODD_FOLDER / "kiln"):
        return f"ssh://{user}@127.0.0.1:{port}?remote_exec_path={quote(str(path))}&remote_lib_path=/a%20b"

    return make


def test_the_far_side_tunes_with_the_settings_given(cli, server, address, device):
    knob, target = {"cpu": ("emulate-narrow=1", "narrow"), "cuda": ("half_sums=1", "half_sums")}[device]
    options = f"--device {device} --knob {knob} --level 2 --json --remote {address()}"
    built = json.loads(cli(f"build m.onnx {options}", env=os.environ | NO_GPU).stdout)
    assert sum(target in name for name in built["targets"]) == 1
    assert (built["settings"]["backend"], built["settings"]["level"]) == (device, "2")
    assert USER.encode() not in Path("m.kiln").read_bytes()
    assert not list(server[0].rglob("ran"))

    np.save("x.npy", np.ones((1, 16, 32, 32), np.float32))
    log = cli(f"run m.kiln --device {device} --no-cache -i x.npy -o y.npy -v").stderr
    assert "holds no code" not in log
    assert "compile kernels" not in log
    assert_allclose(np.load("y.npy")[..., 1:-1, 1:-1], 16 * 9 * 0.01, rtol=2e-3)


def test_trtexec_hides_the_user_and_stops_after_the_build(program, server, address):
    remote = f"--remoteAutoTuningConfig={address(path=server[0] / ODD_FOLDER)}"
    flags = ["--onnx=m.onnx", "--saveEngine=e", "--timingCacheFile=c", "--cpuOnly", remote]
    result = program("trtexec", *flags, env=os.environ | NO_GPU)
    assert USER not in result.stdout + result.stderr
    assert result.stdout.count("=ssh://***:***@127.0.0.1") == 2
    assert "[I] 127.0.0.1: using" in result.stdout
    assert "Throughput" not in result.stdout
    assert ("cuda" in result.stdout) == (kiln.devices() != ["cpu"])
    program("trtexec", "--onnx=m.onnx", "--skipInference", "--timingCacheFile=c", "--errorOnTimingCacheMiss")
    assert "holds no code" not in program("trtexec", "--loadEngine=e", "--skipInference").stdout


@pytest.mark.parametrize(
    ("parts", "options", "message"),
    [
        ({"user": "secret.other"}, "", "***@127.0.0.1: Permission denied"),
        ({"path": "/nowhere/kiln"}, "", "remote_exec_path names its kiln command"),
        ({"path": "-c"}, "", "./-c"),
        ({"path": "/bin/true"}, "", "it gave no answer"),
        ({}, "--knob none=1", "no knob 'none'"),
    ],
)
def test_a_failure_there_is_told_here(cli, address, parts, options, message):
    error = cli(f"build m.onnx --remote {address(**parts)} {options}", status=1).stderr
    assert message in error
    assert "secret" not in error
    assert not Path("m.kiln").exists()


def test_an_unknown_host_key_is_refused(cli, address):
    error = cli(f"build m.onnx --remote {address().replace('127.0.0.1', 'localhost')}", status=1).stderr
    assert "Host key verification failed" in error


def test_an_engine_without_layers_is_refused(cli, address):
    save(SEQUENCE, "m.onnx")
    assert "compiled at its first run" in cli(f"build m.onnx --remote {address()}", status=1).stderr


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("ssh://me:secret@host", "log in with a key"),
        ("ssh://me:se@secret@host", "log in with a key"),
        ("ssh://me:secret?x@host", "no valid port"),
        ("ssh://me:12?secret@host", "unknown parameter"),
        ("http://me:secret@host", "only through ssh://"),
        ("me:secret@host", "only through ssh://"),
        ("ssh://-oProxyCommand=secret@host", "no valid user"),
        ("ssh://secret%60x%60@host", "no valid user"),
        ("ssh://secret@-V", "no valid host"),
        ("ssh://secret@$(x)", "no valid host"),
        ("ssh://secret@host:65536", "no valid port"),
        ("ssh://secret@host?remote_exec_path=a%0Ab", "control character"),
        ("ssh://secret@host?remote_exec_path=a%2", "two hexadecimal digits"),
        ("ssh://secret@[::1]:22/?remote_exec_path=", "is empty"),
    ],
)
def test_a_bad_address_is_refused_before_ssh_runs(cli, program, url, message):
    save(conv(1), "m.onnx")
    no_ssh = {"env": {"PATH": os.getcwd()}, "status": 1}
    for result in (
        cli("build", "m.onnx", "--json", "--remote", url, **no_ssh),
        program("trtexec", "--onnx=m.onnx", f"--remoteAutoTuningConfig={url}", **no_ssh),
    ):
        assert message in result.stderr
        assert "secret" not in result.stdout + result.stderr


@pytest.mark.parametrize("place", ["m.onnx URL", "URL", "m.onnx --device URL"])
def test_a_misplaced_address_is_not_repeated(cli, place):
    save(conv(1), "m.onnx")
    command = "build " + place.replace("URL", "ssh://me:secret@host")
    error = cli(command, status=2 if place == "m.onnx URL" else 1).stderr
    assert "ssh://***:***@host" in error
    assert "secret" not in error
