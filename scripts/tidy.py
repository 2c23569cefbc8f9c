"""Runs clang-tidy on a finished build's sources: tidy.py BUILD_DIR [PATH_PREFIX ...]

A file that passed is not checked again until it, a header that it includes, the checks or clang-tidy's
version change. The verdicts are kept by content in the user's cache folder, which every checkout shares.
"""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
ENVIRONMENT = Path(sys.prefix).resolve()
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kiln-tidy"
# For omp.h, of which the environment has only GCC's.
GCC_HEADERS = list(ENVIRONMENT.glob("lib/gcc/*/*/include"))


@cache
def digest(path: Path) -> bytes:
    # conda writes the environment's place into a few headers.
    return hashlib.sha256(path.read_bytes().replace(bytes(ENVIRONMENT), b"")).digest()


@cache
def checker() -> bytes:
    version = subprocess.check_output(["clang-tidy", "--version"]).partition(b"version")[2].split()[0]
    return version + digest(SOURCE / ".clang-tidy")


def verdict_of(included: list[Path]) -> Path:
    return PASSED / hashlib.sha256(checker() + b"".join(map(digest, included))).hexdigest()


def included_files(build: Path) -> dict[Path, list[Path]]:
    """By object file, as the compiler reported them to Ninja. The source comes first."""
    report = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
    records = [block.splitlines() for block in report.split("\n\n") if ": #deps" in block]
    return {
        build / lines[0].split(": #deps")[0]: [build / line.strip() for line in lines[1:]]
        for lines in records
    }


def check(build: Path, source: Path, included: list[Path]) -> bool:
    verdict = verdict_of(included)
    if verdict.exists():
        return True
    command = ["clang-tidy", "--quiet", "-p", str(build), "--extra-arg=-w", str(source)]
    command += [f"--extra-arg=-idirafter{folder}" for folder in GCC_HEADERS]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    verdict.touch()
    return True


def main(build: Path, prefixes: list[str]) -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    included = included_files(build)
    roots = tuple(
        str(SOURCE / prefix)
        for prefix in prefixes or ["src", "tools", "integrations", "python", "tests", "examples"]
    )
    entries = json.loads((build / "compile_commands.json").read_text())
    jobs = {Path(e["file"]): included[build / e["output"]] for e in entries if e["file"].startswith(roots)}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(lambda source: check(build, source, jobs[source]), jobs)).count(False)
    print(f"clang-tidy: {len(jobs)} files, {failures} with findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
