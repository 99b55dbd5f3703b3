"""Building and running users' C and C++ programs."""

import os
import subprocess
import sys
from pathlib import Path

VARIABLES = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}  # For CMake.
WARNINGS = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def run(*command, cwd=None, **variables):
    done = subprocess.run(command, cwd=cwd, env=os.environ | VARIABLES | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def build_c(folder, source, *libraries):
    """Links the libraries that were exported to `folder`."""
    links = [f"-l{name}" for name in libraries]
    flags = ["-std=gnu99", *WARNINGS, f"-I{folder}", f"-L{folder}", f"-Wl,-rpath,{folder}"]
    run("cc", *flags, source, *links, "-lm", "-pthread", "-o", folder / "program")
    return folder / "program"
