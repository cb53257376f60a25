"""Builds the host kernels, and places the two kernel folders inside the package."""

import hashlib
import os
import re
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

# Upstream Triton owns the top-level name `triton_kernels`, so ours installs only inside the package.
KERNEL_FOLDERS = ("triton_kernels", "csrc_npu")
HOST = Path("csrc_cpu")
# Never -ffast-math: it breaks the NaN checks and changes the whole process's handling of denormals.
FLAGS = ["-std=c++17", "-O3", "-g0", "-fvisibility=hidden", "-fno-math-errno"]


def included_by(source: Path) -> set[Path]:
    """The file itself, and the project's headers that it needs."""
    names = re.findall(r'^#include "(.+?)"', source.read_text(), re.MULTILINE)
    return {source}.union(*(included_by(Path(os.path.normpath(source.parent / name))) for name in names))


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def write_units(folder: Path, sources: list[Path], vector_bytes: int, flags: object) -> list[Path]:
    """Groups sources into translation units, each named by all that it depends on.

    Sources share most of their code, so one unit compiles several times faster than they do apart. Those that changed
    since the last build leave their units for a new one, so that a further edit recompiles only that.
    """
    changed = {
        f'#include "{source.relative_to(HOST)}"  // {digest(flags, *map(Path.read_text, sorted(included_by(source))))}'
        for source in sources
    }
    folder.mkdir(parents=True, exist_ok=True)
    groups = []
    for earlier in folder.glob("*.cpp"):
        groups.append(changed.intersection(earlier.read_text().splitlines()))
        changed -= groups[-1]
    head = [f"#if defined(__x86_64__) || {vector_bytes} == 16", f"#define SPECOPS_VECTOR_BYTES {vector_bytes}"]
    texts = ["\n".join([*head, *sorted(group), "#endif\n"]) for group in [*groups, changed] if group]
    units = {folder / f"{digest(text)}.cpp": text for text in texts}
    for file in folder.iterdir():
        if file.with_suffix(".cpp") not in units:
            file.unlink()
    for unit, text in units.items():
        unit.write_text(text)
    return list(units)


class BuildKernels(build_ext):
    def build_extension(self, ext: Extension) -> None:
        if self.has_openmp():
            ext.extra_compile_args.append("-fopenmp")
            ext.extra_link_args.append("-fopenmp")
        else:
            self.warn("this compiler has no OpenMP, so the host kernels will use one thread")
        compile_serially = self.compiler.compile

        def compile_in_parallel(sources: list[str], **options: object) -> list[str]:
            def compile_unit(unit: Path) -> str:
                # Renamed when whole, so that an interrupted build leaves no object to be trusted.
                if not unit.with_suffix(".o").exists():
                    shutil.move(*compile_serially([str(unit)], **options), unit.with_suffix(".o"))
                return str(unit.with_suffix(".o"))

            flags = (
                self.compiler.compiler_so,
                os.environ.get("CXX"),
                os.environ.get("CXXFLAGS"),
                options["extra_postargs"],
            )
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return list(pool.map(compile_unit, self.units(list(map(Path, sources)), flags)))

        self.compiler.compile = compile_in_parallel
        self.force = True  # The units decide what is up to date; times would miss a source that was removed.
        super().build_extension(ext)

    def units(self, sources: list[Path], flags: object) -> list[Path]:
        vector = [source for source in sources if "SPECOPS_BEGIN_SIMD" in source.read_text()]
        module = HOST / "core/module.cpp"  # Alone, since Python.h must come first.
        kinds = {f"vector{size}": (vector, size) for size in (64, 32, 16)}
        kinds |= {"scalar": ([*set(sources) - {*vector, module}], 16), "module": ([module], 16)}
        return [unit for name, kind in kinds.items() for unit in write_units(Path(self.build_temp, name), *kind, flags)]

    def has_openmp(self) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.cpp")
            probe.write_text("#include <omp.h>\nint threads() { return omp_get_max_threads(); }\n")
            try:
                objects = self.compiler.compile([str(probe)], output_dir=folder, extra_postargs=["-fopenmp"])
                self.compiler.link_shared_object(objects, f"{folder}/probe.so", extra_postargs=["-fopenmp"])
            except (CompileError, LinkError):
                return False
        return True


def packages_under(folder: str) -> list[str]:
    # os.walk does not follow the package's links to the kernel folders.
    with_code = (path for path, _, files in os.walk(folder) if any(name.endswith(".py") for name in files))
    return [".".join(Path(path).parts) for path in with_code]


setup(
    packages=[
        *packages_under("torch_specops"),
        *(f"torch_specops.{package}" for folder in KERNEL_FOLDERS for package in packages_under(folder)),
    ],
    package_dir={"torch_specops": "torch_specops", **{f"torch_specops.{folder}": folder for folder in KERNEL_FOLDERS}},
    package_data={"": ["py.typed", "*.pyi", "*.c"]},
    include_package_data=False,
    ext_modules=[
        Extension(
            "torch_specops._C",
            sorted(map(str, HOST.rglob("*.cpp"))),
            depends=sorted(map(str, HOST.rglob("*.h"))),
            include_dirs=[str(HOST)],
            define_macros=[("Py_LIMITED_API", "0x030A0000")],
            extra_compile_args=FLAGS,
            py_limited_api=True,
            language="c++",
        )
    ],
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
