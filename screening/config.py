"""The service's settings: a TOML file, overridden by DRSCREEN_* environment variables."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    IPvAnyNetwork,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from screening.engines.choice import EngineChoice
from screening.errors import ConfigError
from screening.findings import OutputKind

_LOOPBACK = re.compile(r"localhost|::1|127(\.\d{1,3}){3}")


def _check_ae_title(title: str) -> str:
    if not (0 < len(title) <= 16 and title.isascii() and title.isprintable() and "\\" not in title):
        raise ValueError("an AE title is 1 to 16 ASCII characters, with no backslash")
    return title


def _check_character_set(terms: str) -> str:
    # Slow to import, and few sites set this.
    from pydicom.charset import python_encoding

    if not terms or not set(terms.split("\\")) <= set(python_encoding):
        raise ValueError("must be a DICOM character set, such as ISO_IR 144 or ISO_IR 192")
    return terms


AeTitle = Annotated[str, StringConstraints(strip_whitespace=True), AfterValidator(_check_ae_title)]
Host = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Port = Annotated[int, Field(ge=1, le=65535)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Sender(_Section):
    """A calling AE title, and the address or network it may call from."""

    ae_title: AeTitle
    address: IPvAnyNetwork
    # For its objects that declare none.
    character_set: Annotated[str, AfterValidator(_check_character_set)] | None = None


class ListenerSettings(_Section):
    host: Host = "127.0.0.1"
    port: Port = 11112
    ae_title: AeTitle = "DRSCREEN"
    quiet_seconds: Seconds = 5
    incomplete_seconds: Seconds = 600
    allowed_senders: tuple[Sender, ...] = ()

    def character_set_of(self, ae_title: str) -> str | None:
        return next((s.character_set for s in self.allowed_senders if s.ae_title == ae_title and s.character_set), None)

    @model_validator(mode="after")
    def _guard_the_network(self) -> Self:
        if not self.allowed_senders and not _LOOPBACK.fullmatch(self.host):
            raise ValueError(
                f"listening on {self.host} needs a list of senders; add, for example, "
                'allowed_senders = [{ae_title = "CAMERA", address = "192.0.2.10"}]'
            )
        return self


class WebSettings(_Section):
    port: Port = 8080


class Peer(_Section):
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=64)] = "pacs"
    ae_title: AeTitle = "PACS"
    host: Host = "127.0.0.1"
    port: Port = 4242


class Destination(Peer):
    outputs: tuple[OutputKind, ...] = Field(tuple(OutputKind), min_length=1)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="DRSCREEN_", env_nested_delimiter="__", env_ignore_empty=True, extra="forbid", frozen=True
    )

    data_dir: Path = Path("var")
    database_url: str | None = Field(None, repr=False)
    broker_url: str | None = Field(None, repr=False)
    model: Path | None = None
    engine: EngineChoice = EngineChoice.AUTO
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"
    listener: ListenerSettings = ListenerSettings()
    web: WebSettings = WebSettings()
    destinations: tuple[Destination, ...] = ()
    sources: tuple[Peer, ...] = ()

    @field_validator("destinations", "sources")
    @classmethod
    def _names_differ(cls, peers: tuple[Peer, ...]) -> tuple[Peer, ...]:
        if len({peer.name for peer in peers}) < len(peers):
            raise ValueError("each needs a name of its own")
        return peers

    @field_validator("broker_url")
    @classmethod
    def _is_redis(cls, url: str | None) -> str | None:
        if url and not url.startswith(("redis://", "rediss://", "redis+socket://")):
            raise ValueError("must start with redis://, rediss:// or redis+socket://")
        return url

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], *_: Any, **sources: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return sources["env_settings"], sources["init_settings"]


def load_settings(path: Path | None) -> Settings:
    """Relative paths count from the file's folder, so that every role finds the same data."""
    where = str(path or "the environment")
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
        # pydantic-settings would take these for options of its own.
        if private := [key for key in document if key.startswith("_")]:
            raise ValueError(f"{private[0]}: unknown key")
        settings = Settings(**document)
    except ValidationError as error:
        raise ConfigError(f"{where}: {describe_problems(error)}") from None
    except (OSError, ValueError, SettingsError) as error:
        raise ConfigError(f"{where}: {error}") from error
    base = path.parent if path else Path()
    paths = {"data_dir": settings.data_dir, "model": settings.model}
    return settings.model_copy(update={key: (base / p.expanduser()).resolve() for key, p in paths.items() if p})


def describe_problems(error: ValidationError) -> str:
    """Without the values, which may hold a password."""
    return "; ".join(map(_describe, error.errors()))


def _describe(problem: Any) -> str:
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in problem["loc"])
    message = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message
