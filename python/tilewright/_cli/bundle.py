"""A bundle: a zip file of entries of the cache, with a `bundle.json` that says what they are for."""

import io
import json
import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from .. import _core
from .._errors import ToolchainError
from . import host

_VERSION = 1
_MANIFEST = "bundle.json"


def write(path: Path, cache: _core.Cache, facts: dict[str, Any]) -> int:
    """Returns the number of kernels. If it fails, an earlier file stays whole."""
    if cache.problem:
        raise ToolchainError(f"kernels could not be collected, because {cache.problem}")
    kernels = sorted(cache.folder.glob("*.so"))
    manifest = {
        "version": _VERSION,
        "tilewright": host.version("tilewright"),
        "library": _core.tilelib_digest(),
        "isa": _core.host_isa(),
        "kernels": [kernel.name for kernel in kernels],
    }
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with zipfile.ZipFile(Path(folder, "bundle"), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(_MANIFEST, json.dumps(manifest | facts, indent=1))
            for kernel in kernels:
                archive.write(kernel, kernel.name)
        os.replace(Path(folder, "bundle"), path)
    return len(kernels)


def _read(path: Path) -> tuple[dict[str, Any], dict[str, bytes]]:
    contents = io.BytesIO(path.read_bytes())  # So that any failure below is the contents' fault.
    try:
        with zipfile.ZipFile(contents) as archive:
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["version"] > _VERSION:
                raise ToolchainError(f"'{path}' is a bundle of version {manifest['version']}. Update Tilewright")
            needed = {name: manifest[name] for name in ("tilewright", "library", "isa")}
            return needed, {name: archive.read(name) for name in manifest["kernels"]}
    except ToolchainError:
        raise
    except Exception:  # zipfile, each decompressor and json all have errors of their own.
        raise ToolchainError(f"'{path}' is damaged, or is not a bundle from `tilewright warm`") from None


def add_to(cache: _core.Cache, path: Path) -> str:
    """Returns what to tell the user. Nothing is added unless all can be."""
    manifest, kernels = _read(path)
    isa = manifest["isa"]
    if manifest["library"] != _core.tilelib_digest() or manifest["tilewright"] != host.version("tilewright"):
        raise ToolchainError(
            f"'{path}' was made by another build of Tilewright, {manifest['tilewright']}, whose kernels this one does "
            "not use. Run `tilewright warm` again"
        )
    if isa not in _core.supported_isas():
        raise ToolchainError(
            f"'{path}' is for {isa}, which this processor lacks. Make it with TILEWRIGHT_ISA={_core.host_isa()}"
        )
    if damaged := [name for name, entry in kernels.items() if not _core.Cache.is_entry(name, entry)]:
        raise ToolchainError(f"'{path}' is damaged: {damaged[0]!r} fails its checksum")
    if sum(map(len, kernels.values())) > cache.limit // 2:
        raise ToolchainError(f"'{path}' would not stay in so small a cache. Raise TILEWRIGHT_CACHE_MB")
    for name, entry in kernels.items():
        cache.adopt(name, entry)
    advice = "" if isa == _core.host_isa() else f". Set TILEWRIGHT_ISA={isa} to use them"
    return f"added {len(kernels)} kernels{advice}"
