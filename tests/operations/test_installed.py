"""The wheel, built from a checkout without links and installed outside it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = ("src", "flows", "tasks", "params", "data_contracts")
SCRIPT = """
import sys
from pathlib import Path
from fullcount.flows.serving_deployments import SHIPPED, Deployments
print(*(each.name for each in Deployments(Path.cwd(), Path.cwd()).listed()))
ours = [module.__file__ for name, module in sys.modules.items() if name.startswith("fullcount")]
print(SHIPPED, *ours, sep="\\n")
"""


def test_an_installed_wheel_deploys_every_flow_by_itself(tmp_path):
    uv = pytest.importorskip("uv").find_uv_bin()
    source, site = tmp_path / "source", tmp_path / "site"

    def skipped(folder, names):
        return [name for name in names if name == "__pycache__" or Path(folder, name).is_symlink()]

    for name in SOURCES:
        shutil.copytree(ROOT / name, source / name, ignore=skipped)
    for name in ("pyproject.toml", "README.md", "prefect.yaml"):
        shutil.copy(ROOT / name, source)
    # Offline: `make install` has left the build's needs in uv's cache.
    install = [
        uv,
        "pip",
        "install",
        "--quiet",
        "--offline",
        "--no-deps",
        "--python",
        sys.executable,
    ]
    subprocess.run([*install, "--target", site, source], check=True)
    shutil.rmtree(source)
    environment = os.environ | {"PYTHONPATH": str(site)}
    names, *files = subprocess.check_output(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, text=True
    ).splitlines()
    assert names == "production select estimate impute accuracy augment demo"
    assert all(Path(file).is_relative_to(site) for file in files)
    assert Path(files[0]).read_text() == (ROOT / "prefect.yaml").read_text()
