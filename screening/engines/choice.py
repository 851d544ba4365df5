"""Choose an engine for this machine."""

import ctypes
import logging
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from screening.errors import EngineError

if TYPE_CHECKING:
    from screening.engines.base import Engine
    from screening.model.bundle import Bundle

log = logging.getLogger(__name__)


class EngineChoice(StrEnum):
    AUTO = "auto"
    GPU = "gpu"
    CPU = "cpu"
    TENSORRT = "tensorrt"
    ONNXRUNTIME = "onnxruntime"
    OPENVINO = "openvino"
    OPENVINO_FP32 = "openvino-fp32"


_GPU_ENGINES = (EngineChoice.TENSORRT, EngineChoice.ONNXRUNTIME)
_CPU_ENGINES = (EngineChoice.OPENVINO, EngineChoice.OPENVINO_FP32)


def gpu_present() -> bool:
    """Ask NVIDIA's driver. This starts CUDA, so call it only in the process that will grade."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return bool(driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value)


def open_engine(bundle: "Bundle", choice: EngineChoice, cache_dir: Path) -> "Engine":
    """The first engine that `choice` allows, that starts, and that passes the parity check."""
    from screening.engines.parity import check_parity

    refusals = []
    for candidate in _candidates(choice):
        try:
            engine = _start(candidate, bundle, cache_dir)
            check_parity(engine, bundle)
        # Each library has exception types of its own, and any of them means "try the next".
        except Exception as error:
            log.warning("engine %s cannot be used: %s", candidate, str(error))
            refusals.append(f"{candidate}: {error}")
        else:
            log.info("grading with model %s on %s (engine = %s)", bundle.manifest.name, engine.name, choice)
            return engine
    raise EngineError(f"no engine could start ({'; '.join(refusals)})")


def _candidates(choice: EngineChoice) -> tuple[EngineChoice, ...]:
    if choice in (EngineChoice.CPU, EngineChoice.OPENVINO):
        return _CPU_ENGINES
    if choice is EngineChoice.OPENVINO_FP32:
        return (choice,)
    if choice is EngineChoice.AUTO:
        return (*(_GPU_ENGINES if gpu_present() else ()), *_CPU_ENGINES)
    if not gpu_present():
        raise EngineError(f"engine '{choice}' needs an NVIDIA GPU and its driver, and none was found")
    return _GPU_ENGINES if choice is EngineChoice.GPU else (choice,)


def _start(engine: EngineChoice, bundle: "Bundle", cache_dir: Path) -> "Engine":
    if engine is EngineChoice.TENSORRT:
        from screening.engines.tensorrt_gpu import TensorRtEngine

        return TensorRtEngine(bundle.graph, cache_dir)
    if engine is EngineChoice.ONNXRUNTIME:
        from screening.engines.onnx_cuda import OnnxRuntimeEngine

        return OnnxRuntimeEngine(bundle.graph)
    from screening.engines.openvino_cpu import OpenVinoEngine

    return OpenVinoEngine(bundle.graph, bundle.manifest.bfloat16 and engine is EngineChoice.OPENVINO, cache_dir)
