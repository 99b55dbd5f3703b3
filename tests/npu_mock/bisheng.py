"""A mock of CANN's compiler. It checks its command, and builds a launcher's device code against the simulator."""

import os
import re
import subprocess
import sys
from pathlib import Path

HOME = Path(sys.argv[0]).resolve().parents[1]
FAMILIES = {"dav-c220": ("ascend910b", "-DMEMORY_BASE"), "dav-c310": ("ascend950", "-DREGISTER_BASE")}
FOLDERS = "include pkg_inc pkg_inc/runtime pkg_inc/runtime/runtime pkg_inc/profiling include/experiment/runtime"
OWN_FLAGS = ["-xcce", "--cce-fatobj-link"]
LLVM_OPTIONS = [
    "-cce-aicore-stack-size=0x8000",
    "-cce-aicore-function-stack-size=0x8000",
    "-cce-aicore-addr-transform",
    "-cce-aicore-dcci-insert-for-scalar=false",
]
ARCH = "--cce-aicore-arch="
INCLUDE = '#include "kernel.cpp"\n#include "ascend/host.h"'
LAUNCH = re.compile(r"([\w:]+)<<<(\w+), nullptr, (\w+)>>>\((.*)\);")


def require(holds: object, complaint: str) -> None:
    if not holds:
        sys.exit(f"bisheng: error: {complaint}")


def host_flags(words: list[str]) -> list[str]:
    """Those that the host's compiler knows. It refuses any other that is left among them."""
    options = [word for before, word in zip(["", *words], words) if before == "-mllvm"]
    require(sorted(options) == sorted(LLVM_OPTIONS), f"the options of -mllvm are {options}")
    for flag in [*OWN_FLAGS, "-std=c++17", "-fPIC", "-shared", *(f"-I{HOME / each}" for each in FOLDERS.split())]:
        require(flag in words, f"{flag} is missing")
    require("-D_DEBUG" not in words or "--cce-enable-print" in words, "assertions need --cce-enable-print")
    ours = {*OWN_FLAGS, *LLVM_OPTIONS, "-mllvm", "--cce-enable-print", "-O2"}
    return [word for word in words if word not in ours and not word.startswith(ARCH)]


def for_simulator(launcher: str, chip: str, cores: str) -> str:
    """Like the real compiler, it compiles the kernel once for each kind of core that the architecture names."""
    launch = LAUNCH.search(launcher)
    require(launch and INCLUDE in launcher, "this is no launcher")
    assert launch
    kernel, blocks, stream, arguments = launch.groups()
    entry, has_cube, has_vector = kernel.rpartition(":")[2], cores != "vec", cores != "cube"
    sides = f"#define __DAV_{'VEC' if has_vector else 'CUBE'}__\n"
    if has_cube and has_vector:
        on_cube = f'#define __DAV_CUBE__\n#define {entry} {entry}_on_cube\n#include "kernel.cpp"\n'
        sides = f"{on_cube}#undef {entry}\n#undef __DAV_CUBE__\n{sides}"
    call = f"(on_cube ? {kernel}_on_cube : {kernel})" if has_cube and has_vector else kernel
    queued = (
        f'mock_launch("{chip}", {has_cube:d}, {has_vector:d}, tl::sim::kHasAivMetadata<{kernel}>, {blocks}, {stream}, '
        f"spans, [](auto... values) {{ return [=](bool on_cube) {{ {call}(values...); }}; }}({arguments}));"
    )
    included = f'{sides}#include "kernel.cpp"\n#undef __CPU_SIM\n#include <mock_launch.h>\n#include "ascend/host.h"'
    return launcher.replace(launch[0], queued).replace(INCLUDE, included)


def main(words: list[str]) -> None:
    with (HOME / "commands").open("a") as log:
        print(*words, sep="\t", file=log)
    architectures = [word.removeprefix(ARCH) for word in words if word.startswith(ARCH)]
    found = re.fullmatch(r"(dav-c220|dav-c310)(?:-(vec|cube))?", architectures[-1]) if architectures else None
    require(found, "no known architecture is given")
    assert found
    chip, base = FAMILIES[found[1]]
    require(base in words, f"{found[1]} needs {base}")
    (source,) = (Path(word) for word in words if word.endswith(".cpp"))
    flags = [word for word in host_flags(words) if word != str(source)]
    command = [os.environ.get("CXX") or "c++", "-w", "-pipe", f"-iquote{source.parent}", "-xc++", "-", "-xnone"]
    text = for_simulator(source.read_text(), chip, found[2])
    sys.exit(subprocess.run([*command, *flags, "-Wl,--no-undefined"], input=text, text=True).returncode)


if __name__ == "__main__":
    main(sys.argv[1:])
