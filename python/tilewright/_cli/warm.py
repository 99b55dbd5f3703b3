"""Compile all of a model's kernels into a bundle, for a machine that has no compiler."""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

from .. import _core
from .._errors import ToolchainError
from . import bundle, host, model_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=model_options.MODEL_HELP)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("kernels.zip"), metavar="FILE", help="default: kernels.zip"
    )
    model_options.add_arguments(parser)


def _show_an_image(model: Any, options: argparse.Namespace, folder: Path) -> None:
    from PIL import Image

    from pypto_gym.models._prompts import Prompter
    from pypto_gym.models._timing import generate_greedily

    Image.new("RGB", (128, 96), "teal").save(folder / "image.png")
    prompter = Prompter(options.model, model.config, True, options.trust_remote_code)
    generate_greedily(model, 2, **prompter.encode("?", [folder / "image.png"]))


def run(options: argparse.Namespace) -> int:
    if _core.compiler_command() is None or host.is_interpreting():
        raise ToolchainError("kernels would be interpreted; `tilewright doctor` says why")
    if options.output.is_dir() or not os.access(options.output.parent, os.W_OK):
        raise OSError(f"the file '{options.output}' cannot be written")
    config = model_options.read_config(options.model, options)
    from pypto_gym import models
    from pypto_gym.models._warming import exercise

    # An empty cache ends up with this model's kernels, and no others.
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"TILEWRIGHT_CACHE_DIR": folder, "TILEWRIGHT_CACHE_MB": ""}
        model = model_options.load(options.model, options)
        models.patch(model, weights=options.weights, kv_cache=options.kv_cache)
        exercise(model)
        if getattr(config, "vision_config", None) is not None:
            _show_an_image(model, options, Path(folder))
        if os.environ.get("RANK", "0") == "0":
            facts = {"model": options.model, "dtype": str(model.dtype), "weights": options.weights}
            facts["kv_cache"] = options.kv_cache
            count = bundle.write(options.output, _core.Cache(), facts)
            print(f"{options.output}: {count} kernels for {_core.host_isa()}")
            print(f"On the server, run: tilewright cache add {options.output.name}")
    return 0
