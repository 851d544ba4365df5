"""Check an engine against the answers that PyTorch gave when the bundle was made."""

import numpy as np

from screening.engines.base import Engine
from screening.errors import EngineError
from screening.model.bundle import Bundle
from screening.model.manifest import HEAT, LOGITS

PROBABILITY_TOLERANCE = 0.02
# As a share of the heat map's full scale.
HEAT_TOLERANCE = 0.1


def check_parity(engine: Engine, bundle: Bundle) -> None:
    """Raise unless the engine reproduces the bundle's probes, alone and in a full batch."""
    manifest, expected = bundle.manifest, bundle.parity
    probabilities = manifest.calibration.probabilities
    probes = len(expected[LOGITS])
    for size in (1, engine.batch_size):
        rows = np.arange(size) % probes
        outputs = engine.run({port.name: expected[port.name][rows] for port in manifest.inputs})
        error = np.abs(probabilities(outputs[LOGITS]) - probabilities(expected[LOGITS][rows])).max()
        heat_error = np.abs(outputs[HEAT] - expected[HEAT][rows]).max() / manifest.heat_full_scale
        # Written so that NaN fails.
        if not (error <= PROBABILITY_TOLERANCE and heat_error <= HEAT_TOLERANCE):
            raise EngineError(
                f"{engine.name} failed the parity check on a batch of {size}: probabilities differ by "
                f"{error:.3f} (limit {PROBABILITY_TOLERANCE}), heat maps by {heat_error:.3f} (limit {HEAT_TOLERANCE})"
            )
