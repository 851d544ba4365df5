"""Where files are kept, and for how long."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, HttpUrl, SecretStr, model_validator

from screening.settings.values import Name, Section, is_loopback


class Bucket(Section):
    url: HttpUrl
    bucket: Name
    prefix: Annotated[str, AfterValidator(lambda prefix: prefix.strip(" /"))] = "spool"
    region: Name = "us-east-1"
    access_key: str = Field(min_length=1)
    secret_key: SecretStr = Field(min_length=1)
    ca: Path | None = None

    @model_validator(mode="after")
    def _guard_the_network(self) -> Self:
        if self.url.scheme != "https" and not is_loopback((self.url.host or "").strip("[]")):
            raise ValueError("url must be https, as photographs would otherwise cross the network in the clear")
        return self


class Storage(Section):
    # Left for the database and for reporting what has been taken in.
    min_free_mb: int = Field(1000, ge=0)
    # None keeps everything.
    keep_days: int | None = Field(None, ge=1)
    s3: Bucket | None = None
