"""How many processes `serve` runs for each role."""

from typing import Annotated

from pydantic import Field

from screening.settings.values import Section

Count = Annotated[int, Field(ge=1, le=64)]


class Processes(Section):
    """A role that is left out gets its share of the machine's cores."""

    listener: Count | None = None
    grade: Count | None = None
    report: Count | None = None
    deliver: Count | None = None
