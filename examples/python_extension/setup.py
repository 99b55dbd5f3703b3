"""Builds the wheel through CMake. It calls nothing of Python's, so one wheel suits every version."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import ClassVar

from setuptools import Command, Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()


class BuildWithCMake(build_ext):
    def build_extension(self, extension: Extension) -> None:
        import torch

        import tilewright

        settings = {
            "CMAKE_BUILD_TYPE": "MinSizeRel",
            "CMAKE_INSTALL_PREFIX": Path(self.get_ext_fullpath(extension.name)).parent.resolve(),
            "SOC": os.environ.get("SOC", "ascend950"),
            "Tilewright_DIR": tilewright.cmake_dir(),
            "TORCH_CXX11_ABI": int(torch.compiled_with_cxx11_abi()),
            "TORCH_ROOT": Path(torch.__file__).parent,
        }
        definitions = [f"-D{name}={value}" for name, value in settings.items()]
        subprocess.run(["cmake", "-S", ROOT, "-B", self.build_temp, *definitions], check=True)
        subprocess.run(["cmake", "--build", self.build_temp, "-t", "install", "-j", str(os.cpu_count())], check=True)


class Clean(Command):
    user_options: ClassVar[list[tuple[str, str, str]]] = []

    def initialize_options(self) -> None: ...
    def finalize_options(self) -> None: ...

    def run(self) -> None:
        for folder in ("build", "dist", "ascend_ops.egg-info"):
            shutil.rmtree(ROOT / folder, ignore_errors=True)


setup(
    name="ascend_ops",
    version="1.0.0",
    packages=["ascend_ops"],
    install_requires=["torch"],
    ext_modules=[Extension("ascend_ops._ops", [], py_limited_api=True)],
    cmdclass={"build_ext": BuildWithCMake, "clean": Clean},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
