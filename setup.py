"""Builds the host kernels, and places the two kernel folders inside the package."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

# Upstream Triton owns the top-level name `triton_kernels`, so ours installs only inside the package.
KERNEL_FOLDERS = ("triton_kernels", "csrc_npu")
SOURCES = sorted(map(str, [*Path("csrc_cpu/core").glob("*.cpp"), *Path("csrc_cpu/isa").glob("*.cpp")]))
# Never -ffast-math: it breaks the NaN checks and changes the whole process's handling of denormals.
FLAGS = ["-std=c++17", "-O3", "-g0", "-fvisibility=hidden", "-fno-math-errno"]


class BuildKernels(build_ext):
    def build_extension(self, ext: Extension) -> None:
        if self.has_openmp():
            ext.extra_compile_args.append("-fopenmp")
            ext.extra_link_args.append("-fopenmp")
        else:
            self.warn("this compiler has no OpenMP, so the host kernels will use one thread")
        compile_serially = self.compiler.compile

        def compile_in_parallel(sources: list[str], **options: object) -> list[str]:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return [objects[0] for objects in pool.map(lambda one: compile_serially([one], **options), sources)]

        self.compiler.compile = compile_in_parallel
        super().build_extension(ext)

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
            SOURCES,
            depends=sorted(str(path) for path in Path("csrc_cpu").rglob("*") if path.is_file()),
            define_macros=[("Py_LIMITED_API", "0x030A0000")],
            extra_compile_args=FLAGS,
            py_limited_api=True,
            language="c++",
        )
    ],
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
