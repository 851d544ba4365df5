"""Fit calibration and thresholds to validation scores. Needs no torch."""

import numpy as np
from numpy.typing import NDArray

from screening.errors import ConfigError
from screening.findings import Grade
from screening.model.manifest import CUTS, REFERRAL_CUT, Calibration, Floats, Thresholds

Grades = NDArray[np.int64]
Scores = NDArray[np.float64]

SENSITIVITY = 0.90
# The share of healthy and mild eyes that may pass as a confident positive.
CONFIDENT_FALSE_POSITIVES = 0.01
_MIN_CASES = 10


def fit_calibration(logits: Floats, grades: Grades) -> Calibration:
    counts = np.bincount(grades, minlength=len(Grade))
    if counts.min() < _MIN_CASES:
        raise ConfigError(f"calibration needs {_MIN_CASES} photographs of each grade, and has {counts.tolist()}")
    scale, bias = zip(*(_platt(logits[:, cut], grades > cut) for cut in range(CUTS)), strict=True)
    return Calibration(scale=scale, bias=bias)


def fit_thresholds(probabilities: Scores, grades: Grades) -> Thresholds:
    """Referral and urgency for sensitivity first; the two cuts that change no outcome for agreement."""
    mild, referable, severe, proliferative = probabilities.T
    cases = referable[grades >= Grade.MODERATE]
    # With this margin, the lower end of sensitivity's 95% Wilson interval still reaches the target.
    referral = _sensitive(cases, SENSITIVITY + 1.96 * np.sqrt(SENSITIVITY * (1 - SENSITIVITY) / len(cases)))
    confident = float(np.quantile(probabilities[grades < Grade.MODERATE, REFERRAL_CUT], 1 - CONFIDENT_FALSE_POSITIVES))
    urgency = _sensitive(severe[grades >= Grade.SEVERE], SENSITIVITY)
    cleared, urgent = referable < referral, severe >= urgency
    return Thresholds(
        at_least=(
            _most_accurate(mild[cleared], grades[cleared] >= Grade.MILD),
            referral,
            urgency,
            _most_accurate(proliferative[urgent], grades[urgent] == Grade.PROLIFERATIVE),
        ),
        confident=round(min(max(confident, referral), 0.99), 4),
    )


def _platt(logits: Floats, positive: NDArray[np.bool_]) -> tuple[float, float]:
    """Logistic regression by Newton's method, with Platt's softened targets so that it converges."""
    cases, controls = positive.sum(), (~positive).sum()
    targets = np.where(positive, (cases + 1) / (cases + 2), 1 / (controls + 2))
    design = np.stack([logits, np.ones_like(logits)], axis=1).astype(np.float64)
    weights = np.zeros(2)
    for _ in range(50):
        fitted = 0.5 + 0.5 * np.tanh(design @ weights / 2)
        weights += np.linalg.solve(design.T * (fitted * (1 - fitted)) @ design, design.T @ (targets - fitted))
    return round(float(weights[0]), 4), round(float(weights[1]), 4)


def _sensitive(cases: Scores, sensitivity: float) -> float:
    """The highest threshold that catches this share of the cases."""
    missed = max(0, int(len(cases) * (1 - sensitivity)))
    return max(1e-4, float(np.floor(np.sort(cases)[missed] * 1e4) / 1e4))


def _most_accurate(scores: Scores, positive: NDArray[np.bool_]) -> float:
    candidates = np.arange(1, 100) / 100
    return float(candidates[((scores >= candidates[:, None]) == positive).sum(axis=1).argmax()])
