"""What a bundle says about its quality model."""

from screening.model.section import Section


class Gradability(Section):
    architecture: str
    # The unenhanced crop's side.
    side: int = 512
