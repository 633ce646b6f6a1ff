import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings
from scenes import TINY, write_shapes

import frcnn
from frcnn.cli import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real datasets. Tests that ask for it skip when there is none."""
    folder = os.environ.get("FRCNN_DATA")
    if not folder:
        pytest.skip("FRCNN_DATA does not name the folder of real datasets")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["FRCNN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def starter():
    return frcnn.load(device="cpu", precision="float32")


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A small VOC dataset of red boxes and blue discs."""
    return write_shapes(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="session")
def shapes_run(shapes, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return frcnn.train(shapes, out=out, epochs=10, validate_every=5, **TINY)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process, in an empty working folder."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def run(*arguments):
        capsys.readouterr()
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            code = exit.code
        out, err = capsys.readouterr()
        lines = [json.loads(line) for line in out.splitlines()] if "--json" in arguments else None
        return SimpleNamespace(code=code, out=out, err=err, json=lines)

    return run


@pytest.fixture
def python(tmp_path):
    """Run Python in a new process, and return what it printed."""

    def run(*arguments, **environment):
        command = [sys.executable, *map(str, arguments)]
        options = {"env": os.environ | environment, "cwd": tmp_path, "timeout": 600}
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
