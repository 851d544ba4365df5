"""The statuses that we answer a stored object with, and what we make of a peer's."""

from enum import IntEnum


class Answer(IntEnum):
    SUCCESS = 0x0000
    OUT_OF_RESOURCES = 0xA700
    CANNOT_UNDERSTAND = 0xC000


class OutageError(Exception):
    """The peer is away or busy; the same request may be answered later."""


class UnreachableError(OutageError):
    """The peer cannot be called at all, so the request played no part."""


class RefusedError(Exception):
    """The peer will not do this."""


_DUPLICATE_INSTANCE = 0x0111
# Processing failure and resource limitation; A7xx, out of resources, is another.
_PASSING_FAILURES = (0x0110, 0x0213)


def require_stored(status: int, service: str) -> None:
    """Raise unless `status` means that the peer has the object, as a warning (Bxxx) does."""
    if status not in (0, _DUPLICATE_INSTANCE) and status >> 12 != 0xB:
        error = OutageError if status >> 8 == 0xA7 or status in _PASSING_FAILURES else RefusedError
        raise error(f"{service} status {status:04X}")
