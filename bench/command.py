"""Finds the commands of this checkout or bundle."""

import os
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def find_kiln(name: str = "kiln") -> str:
    places = os.pathsep.join(str(ROOT / folder) for folder in ("bin", "build/default/bin"))
    return shutil.which(name, path=places) or sys.exit(f"the {name} command was not found; run make first")
