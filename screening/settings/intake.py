"""Who may send, and which studies are screened."""

from ipaddress import ip_address
from typing import Annotated, Self

from pydantic import AfterValidator, Field, IPvAnyNetwork, SecretStr, model_validator

from screening.settings.values import AeTitle, Host, Name, OneOrMany, Port, Seconds, Section, ServerTls, is_loopback

Patterns = Annotated[tuple[str, ...], OneOrMany]


def _check_character_set(terms: str) -> str:
    # Slow to import, and few sites set this.
    from pydicom.charset import python_encoding

    if not terms or not set(terms.split("\\")) <= set(python_encoding):
        raise ValueError("must be a DICOM character set, such as ISO_IR 144 or ISO_IR 192")
    return terms


def _within(address: str, network: IPvAnyNetwork) -> bool:
    parsed = ip_address(address)
    return (getattr(parsed, "ipv4_mapped", None) or parsed) in network


class Sender(Section):
    """A calling AE title, and the address or network it may call from."""

    ae_title: AeTitle
    address: IPvAnyNetwork
    # For its objects that declare none.
    character_set: Annotated[str, AfterValidator(_check_character_set)] | None = None


class ListenerSettings(Section):
    host: Host = "127.0.0.1"
    port: Port = 11112
    ae_title: AeTitle = "DRSCREEN"
    quiet_seconds: Seconds = 5
    incomplete_seconds: Seconds = 600
    allowed_senders: tuple[Sender, ...] = ()
    tls: ServerTls | None = None

    def character_set_of(self, ae_title: str) -> str | None:
        return next((s.character_set for s in self.allowed_senders if s.ae_title == ae_title and s.character_set), None)

    def allows(self, ae_title: str, address: str) -> bool:
        senders = self.allowed_senders
        return not senders or any(s.ae_title == ae_title and _within(address, s.address) for s in senders)

    @model_validator(mode="after")
    def _guard_the_network(self) -> Self:
        if not self.allowed_senders and not is_loopback(self.host):
            raise ValueError(
                f"listening on {self.host} needs a list of senders; add, for example, "
                'allowed_senders = [{ae_title = "CAMERA", address = "192.0.2.10"}]'
            )
        return self


class StowSender(Section):
    name: Name
    token: SecretStr = Field(min_length=20)
    address: IPvAnyNetwork | None = None

    def may_call_from(self, address: str) -> bool:
        return self.address is None or _within(address, self.address)


class StowSettings(Section):
    host: Host = "127.0.0.1"
    port: Port = 8104
    allowed_senders: tuple[StowSender, ...] = ()
    tls: ServerTls | None = None

    @model_validator(mode="after")
    def _guard_the_network(self) -> Self:
        if not is_loopback(self.host) and not (self.allowed_senders and self.tls):
            raise ValueError(
                f"listening on {self.host} needs a list of senders and TLS; add, for example, "
                'allowed_senders = [{name = "clinic", token = "20 or more random characters"}] '
                'and tls = {certificate = "drscreen.pem", key = "drscreen.key"}'
            )
        return self


class Selection(Section):
    """Lists hold patterns with * and ?, in any case. An empty list selects everything."""

    senders: Patterns = ()
    stations: Patterns = ()
    descriptions: Patterns = ()
    exclude_descriptions: Patterns = ()
    min_patient_age: int = Field(0, ge=0)
    max_study_age_days: int | None = Field(None, ge=0)
