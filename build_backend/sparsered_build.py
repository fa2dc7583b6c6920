"""scikit-build-core, plus NVIDIA's compiler where the CUDA kernels are wanted.

Build requirements are static, so only a backend can ask for nvcc on some machines and not others.
CMake runs this file as a script to learn the same decision.
"""

import ctypes
import os
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

_TOOLKIT = ("cuda-nvcc", "cuda-crt", "cuda-cccl", "cuda-runtime", "nvvm")


def _driver_version() -> int:
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value


def reason_to_skip_cuda() -> str:
    """Empty if the CUDA kernels are to be built."""
    asked = os.environ.get("SPARSERED_CUDA") or "AUTO"
    match asked.upper():
        case "ON" | "1" | "TRUE":
            return ""
        case "OFF" | "0" | "FALSE":
            return "SPARSERED_CUDA was OFF"
        case "AUTO":
            return "" if _driver_version() >= 13000 else "no CUDA 13 driver was found"
    raise SystemExit(f"SPARSERED_CUDA must be ON, OFF or AUTO, not {asked!r}")


def _cuda_requirements() -> list[str]:
    # A later toolkit's PTX would need a later driver than 580.
    return [] if reason_to_skip_cuda() else [f"nvidia-{part}==13.0.*" for part in _TOOLKIT]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    return build.get_requires_for_build_wheel(config_settings) + _cuda_requirements()


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    return build.get_requires_for_build_editable(config_settings) + _cuda_requirements()


if __name__ == "__main__":
    print(reason_to_skip_cuda())
