"""OpenVINO, for machines with no GPU."""

import sys

from screening.engines.base import join, split
from screening.model.bundle import Tensors

# `import openvino` also imports its model converter, which reports the import to Intel. None in
# sys.modules is Python's way to make an import fail, and OpenVINO carries on without it.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino  # noqa: E402


class OpenVinoEngine:
    def __init__(self, graph: bytes) -> None:
        core = openvino.Core()
        model = core.read_model(graph)
        # Single photographs, one to a core, stay in cache and beat a batch spread over all cores.
        model.reshape({port.any_name: [1, *list(port.partial_shape)[1:]] for port in model.inputs})
        # The default on recent CPUs is bfloat16, which moves probabilities by up to 0.04.
        options = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": "f32"}
        self._outputs = [port.any_name for port in model.outputs]
        self._queue = openvino.AsyncInferQueue(core.compile_model(model, "CPU", options))
        self._queue.set_callback(self._collect)
        self.name = f"openvino {openvino.__version__.split('-')[0]} fp32"
        self.batch_size = max(4, 2 * len(self._queue))

    def run(self, inputs: Tensors) -> Tensors:
        results: list[Tensors] = []
        for photograph in split(inputs, 1):
            results.append({})
            self._queue.start_async(photograph, results[-1])
        self._queue.wait_all()
        return join(results)

    def _collect(self, request: openvino.InferRequest, result: Tensors) -> None:
        result.update({name: request.get_tensor(name).data.copy() for name in self._outputs})
