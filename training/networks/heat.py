"""Grad-CAM, and putting it back where it belongs on the photograph."""

import torch
from torch import Tensor

SIDE = 64


def grad_cam(features: Tensor, gradient: Tensor) -> Tensor:
    """(batch, cell), from a map and the gradient with respect to its mean.

    Through average pooling, the gradient at every cell is that one over the map's area. Leaving the
    area out keeps the result in logit units.
    """
    return (gradient[:, None] @ features.flatten(2))[:, 0].relu()


def cell_centres(cells: int) -> tuple[Tensor, Tensor]:
    """x and y of each cell of a square map, as shares of its side: (1, cell)."""
    centres = (torch.arange(cells) + 0.5) / cells
    return centres.repeat(cells)[None], centres.repeat_interleave(cells)[None]


def place(values: Tensor, x: Tensor, y: Tensor, spacing: Tensor | float) -> Tensor:
    """A (batch, SIDE, SIDE) map from values at any positions, which lie about `spacing` apart.

    Each pixel is a Gaussian-weighted mean of the values near it, and fades to zero where there are none.
    """
    pixels = (torch.arange(SIDE, device=values.device)[:, None] + 0.5) / SIDE
    across, down = ((-2 * ((pixels - axis[:, None]) / spacing).square()).exp() for axis in (x, y))
    across = across.transpose(1, 2)
    return (down * values[:, None]) @ across / (down @ across).clamp(min=1)
