"""What a bundle says about itself, and how its logits become grades."""

from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from screening.findings import Grade
from screening.imaging.decode import Pixels
from screening.imaging.disc import Field as FundusField

FORMAT_VERSION = 1
# The graph's logits are for grade >= 1, 2, 3 and 4; the second is referral.
CUTS = 4
REFERRAL_CUT = 1
LOGITS = "logits"
HEAT = "heat"
# Printed in DICOM objects of any character set, so plain ASCII.
NAME_PATTERN = r"^[A-Za-z0-9._+-]{1,32}$"

Floats = NDArray[np.float32]
Probability = Annotated[float, Field(gt=0, lt=1)]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Member(_Section):
    architecture: str
    weights_sha256: str


class Input(_Section):
    """One uint8 input of the graph: (batch, side, side, RGB)."""

    name: str
    preprocessing: Literal["disc"]
    side: int = Field(ge=32, le=2048)

    def prepare(self, field: FundusField) -> Pixels:
        """The one preprocessing function, for training and serving alike."""
        return field.square(self.side)


class Calibration(_Section):
    """Platt scaling of each logit."""

    scale: tuple[float, float, float, float]
    bias: tuple[float, float, float, float]

    def probabilities(self, logits: Floats) -> NDArray[np.float64]:
        """Probabilities of grade >= 1, 2, 3 and 4, along the last axis, never rising."""
        calibrated: NDArray[np.float64] = 0.5 + 0.5 * np.tanh((logits * np.array(self.scale) + self.bias) / 2)
        # Referral is left as calibrated; the others give way to it.
        calibrated[..., 0] = calibrated[..., :2].max(axis=-1)
        calibrated[..., 1:] = np.minimum.accumulate(calibrated[..., 1:], axis=-1)
        return calibrated


class Thresholds(_Section):
    at_least: tuple[Probability, Probability, Probability, Probability]
    # From this probability of referable disease, even a poor photograph is graded.
    confident: Probability

    def grade(self, probabilities: NDArray[np.float64]) -> Grade:
        """The referral threshold alone decides which side of grade 2 the grade lies on."""
        mild, referable, severe, proliferative = probabilities >= self.at_least
        if not referable:
            return Grade.MILD if mild else Grade.NONE
        if not severe:
            return Grade.MODERATE
        return Grade.PROLIFERATIVE if proliferative else Grade.SEVERE


class Manifest(_Section):
    format_version: int = FORMAT_VERSION
    name: str = Field(pattern=NAME_PATTERN)
    # Only a bundle that grades ICDR 0-4 and refers at grade 2 can serve.
    task: Literal["icdr"] = "icdr"
    members: tuple[Member, ...]
    inputs: tuple[Input, ...] = Field(min_length=1)
    calibration: Calibration
    thresholds: Thresholds
    # The map value that is drawn hottest. It is fixed, so that a healthy eye stays unpainted.
    heat_full_scale: float = Field(gt=0)
    training_data: tuple[str, ...]
    metrics: dict[str, Any] = {}
    checksums: dict[str, str] = {}
