"""How the quality model is trained."""

from pydantic import PositiveFloat, PositiveInt

from screening.model.manifest import Side
from screening.model.section import Section


class QualityRecipe(Section):
    # A timm name. It runs on every photograph beside the ensemble, so keep it small.
    architecture: str = "mobilenetv3_small_100.lamb_in1k"
    pretrained: bool = True
    side: Side = 512
    # An epoch has as many samples as there are photographs.
    epochs: PositiveInt = 20
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 1e-3
