"""Loads the compiled modules, registers their FFI targets and remembers why CUDA is absent."""

import importlib
import importlib.metadata
import pathlib
import re
from types import ModuleType
from typing import Any

import jax

try:
    cpu = importlib.import_module("_sparsered_native.cpu")
except ModuleNotFoundError as error:
    raise ImportError(
        "jax_sparsered's kernels are not installed. Run `pip install .` in its source folder."
    ) from error

__version__ = importlib.metadata.version("jax_sparsered")

_REBUILD = "To get them, run `SPARSERED_CUDA=ON pip install --force-reinstall --no-deps .`"


def target_name(engine: str) -> str:
    """It names the release, so that a program exported by another finds no kernel to misuse."""
    return f"sparsered_{engine}_v{re.sub(r'[^0-9a-z]', '_', __version__)}"


def check_release(what: str, release: str) -> None:
    if release != __version__:
        raise ValueError(
            f"{what} was made by jax_sparsered {release} and needs that release, but this is "
            f"{__version__}. Make it again, or install jax_sparsered=={release}."
        )


def _register(module: ModuleType, platform: str) -> None:
    for engine, handler in module.targets.items():
        jax.ffi.register_ffi_target(target_name(engine), handler, platform=platform)


def _load_cuda() -> tuple[ModuleType | None, str]:
    if cpu.cuda_build_status:
        return None, f"The CUDA kernels were not built: {cpu.cuda_build_status}. {_REBUILD}"
    try:
        module = importlib.import_module("_sparsered_native.cuda")
    except ImportError as error:
        return None, f"The CUDA kernels failed to load: {error}. {_REBUILD}"
    _register(module, "CUDA")
    return module, ""


_register(cpu, "cpu")
_cuda, _why_no_cuda = _load_cuda()


def backend(platform: str) -> ModuleType:
    """The compiled module for "cpu" or "cuda"."""
    if platform == "cpu":
        return cpu
    if _cuda is None:
        raise RuntimeError(f"jax_sparsered cannot run on this GPU. {_why_no_cuda}")
    return _cuda


def target_names() -> list[str]:
    """Those of both back ends: some engines are CUDA's alone."""
    return sorted(map(target_name, {*cpu.targets, *(_cuda.targets if _cuda else ())}))


def _why_cuda_is_not_live() -> str | None:
    if _cuda is None:
        return _why_no_cuda
    if _cuda.driver_version() < 13000:
        return "No CUDA 13 driver was found. Install NVIDIA's driver, version 580 or later."
    try:
        jax.devices("cuda")
    except RuntimeError as error:
        return f"JAX has no CUDA device ({error}). Install `jax[cuda13]` and check JAX_PLATFORMS."
    return None


def get_include() -> str:
    """The folder to pass to nvcc's ``-I`` for ``sparsered/cuda/warp.cuh`` and ``block.cuh``."""
    return str(pathlib.Path(str(cpu.__file__)).parent / "include")


def build_info() -> dict[str, Any]:
    """Which back ends are live, and why not.

    Returns:
        A dictionary with the library's ``"version"`` and an entry each for ``"cpu"`` and
        ``"cuda"``. Both hold ``"available"`` and, where that is false, a ``"reason"``. The CPU's
        names its ``"simd"`` instruction set, and CUDA's the ``"architectures"`` that were compiled.
    """
    reason = _why_cuda_is_not_live()
    return {
        "version": __version__,
        "cpu": {"available": True, "reason": None, "simd": cpu.simd},
        "cuda": {
            "available": reason is None,
            "reason": reason,
            "architectures": _cuda.architectures.split() if _cuda else [],
        },
    }
