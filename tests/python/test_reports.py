"""The HTML page, the Perfetto trace and the cache."""

import html
import json
import os
import re
import shutil
import subprocess
from itertools import pairwise
from pathlib import Path

import onnx
import pytest
from small_models import AFFINE, parse, save

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><!--"


def save_chain(length, path):
    """Each link is a product of its own, and every fourth reads an earlier result too."""
    links = [
        f"v{i + 1} = " + (f"MatMul(v{i}, w)" if i % 4 < 3 else f"Gemm(v{i}, w, v{i - 3})")
        for i in range(length)
    ]
    model = parse(f"chain (float[4, 4] v0, float[4, 4] w) => (float[4, 4] v{length}) {{ {' '.join(links)} }}")
    model.graph.node[0].name = MARKUP
    onnx.save(model, path)


def rendered(page):
    browser = shutil.which("chromium") or pytest.skip("needs Chromium")
    command = [
        browser,
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--user-data-dir=profile",
    ]
    return subprocess.check_output(
        [*command, "--dump-dom", page.absolute().as_uri()], text=True, timeout=120, stderr=subprocess.DEVNULL
    )


def test_the_page_shows_two_thousand_layers_and_keeps_names_as_text(cli):
    save_chain(2000, "m.onnx")
    layers = json.loads(cli("inspect m.onnx --device cpu --level 0 --html page.html --json").stdout)["layers"]
    assert len(layers) >= 2000
    assert not re.search("https?:", Path("page.html").read_text())
    page = rendered(Path("page.html"))
    assert page.count("<circle") == page.count("<tr>") == len(layers)
    assert page.count("<path") == sum(len(layer["sources"]) for layer in layers) > len(layers)
    assert html.escape(MARKUP, quote=False) + "</td>" in page
    assert "<title>m</title>" in page
    assert "<img" not in page


def test_the_trace_has_runs_and_layers_end_to_end(cli, device):
    save_chain(8, "m.onnx")
    report = json.loads(cli(f"bench m.onnx --device {device} --seconds 0 --trace t.json --json").stdout)
    events = [event for event in json.loads(Path("t.json").read_text())["traceEvents"] if event["ph"] == "X"]
    runs, layers = ([event for event in events if event["tid"] == track] for track in (1, 2))
    assert (len(runs), len(layers)) == (report["runs"], report["layers"])
    assert MARKUP in layers[0]["name"]
    assert all(a["ts"] + a["dur"] <= b["ts"] for track in (runs, layers) for a, b in pairwise(track))


@pytest.fixture
def usage(cli, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_DIR", "cache")
    save(AFFINE, "m.onnx")
    return lambda options="": json.loads(cli(f"cache --json {options}").stdout)


def test_the_cache_is_shown_and_cleared(cli, usage):
    cli("build m.onnx --arch sm_89 --no-cache")
    assert usage()["entries"] == 0
    cli("build m.onnx --arch sm_89")
    assert usage()["bytes"] == sum(path.stat().st_size for path in Path("cache/v1").iterdir()) > 0
    Path("cache/notes.txt").touch()
    assert usage("--clear")["entries"] == 0
    assert Path("cache/notes.txt").exists()


def test_the_entries_used_longest_ago_make_room(cli, usage, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_LIMIT", "1")
    assert usage()["limit_bytes"] == 2**20
    entries = [Path(f"cache/v1/{age:032x}") for age in range(4)]
    for age, entry in enumerate(entries):
        entry.write_bytes(bytes(400_000))
        os.utime(entry, (1000 - age, 1000 - age))
    cli("build m.onnx --arch sm_89")
    assert [entry.exists() for entry in entries] == [True, True, False, False]
    assert usage()["entries"] > 2
