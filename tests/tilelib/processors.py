"""Builds programs for other processors than the host's, and runs them: natively if it can, or else on an emulator."""

import functools
import os
import platform
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import bochs
import numpy as np
import pytest

import pypto
from tilewright import ToolchainError, _core

ROOT = Path(__file__).parents[2]
ARM_COMPILER = "aarch64-linux-gnu-g++"
# The first has no dot-product instructions, so it also shows that plain NEON uses none.
ARM_MODELS = {"neon": "cortex-a53", "neon-dot": "cortex-a76"}


def execute(*command, given=b""):
    done = subprocess.run(command, input=given, capture_output=True, check=False)
    assert done.returncode == 0 and not done.stderr, (done.stdout + done.stderr)[-5000:].decode(errors="replace")
    return done.stdout


@functools.cache
def kernel_flags(isa):
    """What any compiler is told for a kernel of that ISA. One that only logs its command finds out."""
    compiled = pypto.jit(lambda x: x + 1).compile(np.ones(1, np.float32))
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        compiler, log = Path(folder, "compiler"), Path(folder, "log")
        compiler.write_text(f"#!/bin/sh\necho \"$*\" >> '{log}'\nexit 1\n")
        compiler.chmod(0o700)
        patch.setenv("TILEWRIGHT_CXX", str(compiler))
        with pytest.raises(ToolchainError):
            compiled.save(folder, name="probe", isas=isa)
        words = next(line for line in log.read_text().splitlines() if "probe_kernels" in line).split()
    # Before them come the flags that only g++ knows, and after them the paths.
    return words[words.index("-std=c++20") : words.index("-Itilelib")]


@dataclass(frozen=True)
class Processor:
    isa: str
    clang: bool = False
    flags: tuple = ()

    def is_native(self):
        return self.isa in _core.supported_isas()

    def compiler(self):
        is_arm = self.isa in ARM_MODELS
        if platform.machine() != "x86_64":
            pytest.skip("these tests build from x86-64")
        for tool in ["clang++" if self.clang else "g++", *[ARM_COMPILER, "qemu-aarch64"] * is_arm]:
            if shutil.which(tool) is None:
                pytest.skip(f"{tool} is missing")
        if self.clang:
            return ("clang++", "--target=aarch64-linux-gnu") if is_arm else ("clang++",)
        return (ARM_COMPILER,) if is_arm else ("g++",)

    def build(self, program, sources, *more):
        """Compiles as a kernel would be, and links with the inputs or options in `more`."""
        # GoogleTest, as built for these tests, needs exceptions and type information.
        flags = [flag for flag in kernel_flags(self.isa) if flag not in ("-fno-exceptions", "-fno-rtti")]
        includes = [option for option in more if str(option).startswith("-I")]
        compiler = self.compiler()

        def build_unit(source):
            unit = program.with_name(f"{source.stem}.o")
            execute(*compiler, *flags, *self.flags, f"-I{ROOT / 'tilelib'}", *includes, "-c", source, "-o", unit)
            return unit

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            units = list(pool.map(build_unit, sources))
        # Not through `execute`: the linker warns of functions in GoogleTest that a static program should not call.
        subprocess.run([*compiler, "-static", *units, *more, "-o", program], check=True)
        return program

    def run(self, program, *arguments, given=b""):
        if self.isa in ARM_MODELS:
            return execute("qemu-aarch64", "-cpu", ARM_MODELS[self.isa], program, *arguments, given=given)
        if self.is_native():
            return execute(program, *arguments, given=given)
        if not bochs.is_available():
            pytest.skip(f"it compiles, but this processor does not run {self.isa}, and Bochs 3 is missing")
        output, errors = bochs.run(program, *arguments, given=given)
        assert not errors or (self.has_faulty_int8_tiles() and b"failed a trial" in errors), errors
        return output

    def has_faulty_int8_tiles(self):
        """Then matmul must notice, and still give the right result."""
        return self.isa == "amx" and not self.is_native() and bochs.ignores_signs_in_tiles()
