"""What a team would write instead: the same network and heat map on stock libraries.

Run as a process of its own, so that its start-up counts as drscreen's does.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from pydicom import dcmread


def crop(path: Path) -> np.ndarray:
    pixels = dcmread(path).pixel_array
    x, y, width, height = cv2.boundingRect((cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) > 10).astype(np.uint8))
    side = max(width, height)
    top, left = (side - height) // 2, (side - width) // 2
    field = pixels[y : y + height, x : x + width]
    square = cv2.copyMakeBorder(field, top, side - height - top, left, side - width - left, cv2.BORDER_CONSTANT)
    return cv2.resize(square, (512, 512), interpolation=cv2.INTER_AREA)[None]


def eager_pytorch(weights: Path) -> Callable[[np.ndarray], object]:
    import torch

    from training.networks import OrdinalMember

    member = OrdinalMember.from_file(weights).requires_grad_(False)

    def score(photograph: np.ndarray) -> object:
        features = member.features(torch.from_numpy(photograph)).requires_grad_()
        logits = member.backbone.network.forward_head(features)
        (gradient,) = torch.autograd.grad(logits[0, 1], features)
        return logits, (gradient.mean(dim=(2, 3), keepdim=True) * features).sum(dim=1).relu()

    return score


def onnx_runtime(graph: Path) -> Callable[[np.ndarray], object]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    return lambda photograph: session.run(None, {session.get_inputs()[0].name: photograph})


if __name__ == "__main__":
    model, folder = map(Path, sys.argv[1:])
    score = onnx_runtime(model) if model.suffix == ".onnx" else eager_pytorch(model)
    for file in sorted(folder.iterdir()):
        score(crop(file))
