"""The licences of what a package of kiln holds, from conda's records."""

import json
import shutil
import sys
from collections.abc import Collection
from pathlib import Path

from binaries import ENVIRONMENT, SOURCE

# Packages whose headers or sources become part of kiln's own binaries.
COMPILED_IN = {"cli11", "cuda-nvtx-dev", "dlpack", "flatbuffers", "nanobind", "nlohmann_json", "vapoursynth"}
# Libraries whose texts come only with another package of the same source.
TEXTS_IN = {"libfreetype6": "freetype"}


class Package:
    def __init__(self, record: Path) -> None:
        fields = json.loads(record.read_text())
        self.name: str = fields["name"]
        self.files: list[str] = fields["files"]
        self.licence: str = fields.get("license", "")
        self.summary = f"{self.name} {fields['version']} (conda-forge's build {fields['build']})"
        self.cached_texts = Path(fields["link"]["source"], "info/licenses")


def texts_of(package: Package, packages: dict[str, Package]) -> dict[Path, Path]:
    """By the name to give each."""
    cached = packages[TEXTS_IN.get(package.name, package.name)].cached_texts
    texts = {path.relative_to(cached): path for path in cached.rglob("*") if path.is_file()}
    if "GCC-exception" in package.licence:
        # GCC's packages install the exception, but not the licence that it amends.
        exception = next(name for name in package.files if "RUNTIME.LIBRARY.EXCEPTION" in name)
        texts[Path("RUNTIME.LIBRARY.EXCEPTION")] = ENVIRONMENT / exception
        texts[Path("COPYING3")] = packages["binutils_impl_linux-64"].cached_texts / "COPYING3"
    return texts


def copy_licences(libraries: Collection[Path], folder: Path) -> None:
    """Writes kiln's licence, and with `libraries` a list of the outside packages and a folder for each."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(SOURCE / "LICENSE", folder)
    if not libraries:
        return
    files = {str(path.relative_to(ENVIRONMENT)) for path in libraries}
    packages = {each.name: each for each in map(Package, sorted(ENVIRONMENT.glob("conda-meta/*.json")))}
    held = [each for each in packages.values() if each.name in COMPILED_IN or files.intersection(each.files)]
    (folder / "THIRD-PARTY").write_text("".join(f"{each.summary}: {each.licence}\n" for each in held))
    for package in held:
        texts = texts_of(package, packages)
        if not texts or not all(path.exists() for path in texts.values()):
            problem = f"conda's cache no longer holds the licence of {package.name}"
            print(f"warning: {problem}, so do not pass this copy of kiln on", file=sys.stderr)
            continue
        for name, path in texts.items():
            (folder / package.name / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / package.name / name)
