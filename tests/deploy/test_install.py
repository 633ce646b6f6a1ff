import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from frcnn import install

ROOT = Path(__file__).parents[2]
# Stands for Python: it makes the venv's layout, notes what pip is asked, and never uses a network.
FAKE_PYTHON = """#!/bin/sh
if [ "$2" = venv ]; then
  mkdir -p "$3/$LAYOUT" && cp "$0" "$3/$LAYOUT/python"
  printf '#!/bin/sh\\necho ran "$@"' > "$3/$LAYOUT/frcnn" && chmod +x "$3/$LAYOUT/frcnn"
  exit
fi
echo "$@" >> "$LOG"
case "$*" in *--index-url*) exit "$INDEX_STATUS" ;; esac
"""


def project(folder):
    return tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]


def requirements(project):
    extras = project["optional-dependencies"].values()
    return {*project["dependencies"], *(line for extra in extras for line in extra)}


def test_the_runtime_package_keeps_in_step_with_the_whole():
    whole, runtime = project("."), project("packaging/runtime")
    assert all(runtime[key] == whole[key] for key in ("name", "version", "requires-python"))
    assert requirements(runtime) <= requirements(whole)
    for library, extra in install._RUNTIME_EXTRAS.items():
        assert any(line.startswith(library) for line in runtime["optional-dependencies"][extra])


@pytest.mark.skipif(not shutil.which("bash") or os.name == "nt", reason="needs a POSIX shell")
@pytest.mark.parametrize(
    ("system", "gpu", "index_status", "tries_cpu_build"),
    [
        ("Linux", False, 0, True),
        ("Linux", False, 1, True),
        ("Linux", True, 0, False),
        ("Darwin", False, 0, False),
        ("MINGW64_NT-10.0", False, 0, False),
    ],
)
def test_run_installs_once_and_takes_the_cpu_build_where_it_should(
    tmp_path, system, gpu, index_status, tries_cpu_build
):
    mocks = {
        "python": FAKE_PYTHON,
        "uname": f"#!/bin/sh\necho {system}",
        "nvidia-smi": f"#!/bin/sh\nexit {int(not gpu)}",
    }
    for name, text in mocks.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    environment = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "PYTHON": tmp_path / "python",
        "FRCNN_VENV": tmp_path / "a venv",
        "LAYOUT": "Scripts" if system.startswith("MINGW") else "bin",
        "LOG": tmp_path / "log",
        "INDEX_STATUS": str(index_status),
    }
    first, second = (
        subprocess.run(
            [ROOT / "run", "frcnn", "x"], env=environment, capture_output=True, text=True
        )
        for _ in range(2)
    )
    assert first.stdout == second.stdout == "ran x\n"
    assert ("out of reach" in first.stderr) == bool(index_status)
    *cpu_build, ordinary = (tmp_path / "log").read_text().splitlines()
    assert ordinary.endswith(f"--editable {ROOT}")
    assert [line.endswith("/whl/cpu torch torchvision") for line in cpu_build] == [
        True
    ] * tries_cpu_build
