"""Each way of installing, in a fresh environment outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]


def run(*command, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The tracked files alone, so that nothing built or left in the checkout can make up for a missing one."""
    folder = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", cwd=CHECKOUT).splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, folder / name, follow_symlinks=False)
    return folder


@pytest.fixture(scope="module")
def dist(source):
    """An sdist, and the wheel built from it."""
    run(sys.executable, "-m", "build", cwd=source)
    return source / "dist"


def install_and_generate(requirement, folder, **variables):
    python = folder / "venv/bin/python"
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    pip = (python, "-m", "pip", "install", "--no-compile", "-c", CHECKOUT / "constraints.txt")
    run(*pip, f"torch-specops[demo] @ {requirement}", cwd=folder, **variables)
    flags = ("--prompt", "one, two, three, four,", "--max-tokens", "3", "--temperature", "0", "--json")
    assert json.loads(run(python, "-m", "torch_specops", "generate", *flags, cwd=folder))["text"] == " five, six"
    return python


def test_wheel_holds_the_whole_package_and_no_other_top_level_name(dist, source):
    [wheel] = dist.glob("*-cp310-abi3-*.whl")
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    files = (
        Path(folder, name).relative_to(source)
        for folder, _, names in os.walk(source / "torch_specops", followlinks=True)
        for name in names
    )
    assert names == {*map(str, files), "torch_specops/_C.abi3.so"}
    assert {
        "torch_specops/py.typed",
        "torch_specops/triton_kernels/entry.py",
        "torch_specops/csrc_npu/entry.py",
    } < names


def test_wheel_generates(dist, tmp_path):
    install_and_generate(next(dist.glob("*.whl")).as_uri(), tmp_path)


@pytest.mark.long
def test_git_checkout_generates(tmp_path):
    # The pip that comes with Python 3.11 refuses a named requirement whose URL has no host.
    install_and_generate(CHECKOUT.as_uri().replace("file://", "git+file://localhost"), tmp_path)


@pytest.mark.long
def test_sdist_generates_even_with_a_compiler_that_lacks_openmp(dist, tmp_path):
    compiler = tmp_path / "c++"
    compiler.write_text('#!/bin/sh\ncase "$*" in *-fopenmp*) exit 1;; esac\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    python = install_and_generate(next(dist.glob("*.tar.gz")).as_uri(), tmp_path, CC=str(compiler), CXX=str(compiler))
    assert run(python, "-c", "from torch_specops import _C; print(_C.has_openmp())", cwd=tmp_path) == "False\n"
