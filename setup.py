"""Builds the extension with CMake. Where that fails, the package installs on plain torch."""

import os
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

STRICT = os.environ.get("MASKSCORE_STRICT") == "1"


class CMakeBuild(build_ext):
    def build_extension(self, extension: Extension) -> None:
        target = Path(self.get_ext_fullpath(extension.name)).resolve()
        # An earlier build must not be shipped in place of one that fails.
        target.unlink(missing_ok=True)
        configure = [
            *("cmake", "--fresh", "-S", str(Path(__file__).parent), "-B", self.build_temp),
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={target.parent}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
            f"-DMASKSCORE_CUDA={os.environ.get('MASKSCORE_CUDA', 'ON')}",
        ]
        try:
            subprocess.run(configure, check=True)
            subprocess.run(
                ["cmake", "--build", self.build_temp, "-j", str(os.cpu_count() or 1)], check=True
            )
        except (OSError, subprocess.CalledProcessError) as error:
            raise CompileError(
                f"maskscore's kernels were not built ({error}), so it will run on plain torch, "
                "which is slower. Install a C++17 compiler and install maskscore again."
            ) from error


setup(
    ext_modules=[Extension("maskscore._native", sources=[], optional=not STRICT)],
    cmdclass={"build_ext": CMakeBuild},
)
