"""The examples' manifests, pointed at other storage."""

import runpy
import shutil
from pathlib import Path

from tests.support.tools import ROOT

EXAMPLES = ROOT / "examples"
NAMES = sorted(manifest.stem for manifest in EXAMPLES.glob("*.yaml"))


def write_sample_data(folder: Path) -> Path:
    runpy.run_path(str(EXAMPLES / "sample_data.py"))["main"](folder)
    return folder


def moved(name: str, root: object, folder: Path) -> Path:
    """A copy of the example in `folder`, with `root` in place of its bucket."""
    shutil.copy(EXAMPLES / f"{name}.py", folder)
    manifest = folder / f"{name}.yaml"
    manifest.write_text((EXAMPLES / manifest.name).read_text().replace("s3://data", str(root)))
    return manifest
