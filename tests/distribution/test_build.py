"""What the build of the host kernels compiles, and for which processors."""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from torch_specops import _C

CHECKOUT = Path(__file__).resolve().parents[2]
# Notes each unit that it is given, and writes an empty output.
COMPILER = """#!/bin/sh
while [ $# -gt 0 ]; do
  case $1 in build/*.cpp) cat "$1" >> compiled.txt;; -o) : > "$2";; esac
  shift
done
"""


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="reads x86-64 code with objdump")
def test_wide_instructions_stay_in_their_own_namespaces():
    listing = subprocess.check_output(["objdump", "-d", "--no-show-raw-insn", _C.__file__], text=True)
    functions = re.findall(r"^\w+ <(\S+)>:\n((?:.+\n)+)", listing, re.MULTILINE)

    def namespaces_with(instruction):
        names = (name for name, code in functions if re.search(instruction, code))
        return {re.sub(r"^_ZZ*NK?7specops\d(avx2|avx512).*", r"\1", name) for name in names}

    assert namespaces_with(r"\t(v[a-z]|popcnt)") == {"avx2", "avx512"}
    assert namespaces_with(r"%zmm|%k\d") == {"avx512"}


def test_an_edit_recompiles_what_depends_on_it(tmp_path):
    shutil.copy(CHECKOUT / "setup.py", tmp_path)
    host = shutil.copytree(CHECKOUT / "csrc_cpu", tmp_path / "csrc_cpu")
    (tmp_path / "torch_specops").mkdir()
    (compiler := tmp_path / "c++").write_text(COMPILER)
    compiler.chmod(0o755)

    def build(edited=None):
        """How often each source was compiled."""
        if edited:
            with (host / edited).open("a") as file:
                file.write("// An edit.\n")
        (log := tmp_path / "compiled.txt").write_text("")
        environment = os.environ | dict.fromkeys(("CC", "CXX", "LDSHARED", "LDCXXSHARED"), str(compiler))
        subprocess.run([sys.executable, "setup.py", "-q", "build_ext"], cwd=tmp_path, env=environment, check=True)
        return Counter(re.findall(r'#include "(.+)"', log.read_text()))

    everything = build()
    assert set(everything) == {str(source.relative_to(host)) for source in host.rglob("*.cpp")}
    assert (everything["tree_layout.cpp"], everything["verify_drafts.cpp"]) == (1, 3)
    assert build() == {}
    assert build("new_op.cpp") == {"new_op.cpp": 1}
    assert "tree_layout.cpp" not in build("simd/ngram_search.h")
    assert build("simd/ngram_search.h") == {"ngram_propose.cpp": 3, "tree_propose.cpp": 3}
