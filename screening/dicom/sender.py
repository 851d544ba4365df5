"""Store objects in a PACS with C-STORE."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pydicom import Dataset, uid
from pynetdicom import AE, _config, evt
from pynetdicom.association import Association

from screening.config import Peer

OUTPUT_CLASSES = (uid.ComprehensiveSRStorage, uid.EncapsulatedPDFStorage, uid.SecondaryCaptureImageStorage)
OUTPUT_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)

_DUPLICATE_INSTANCE = 0x0111
# Processing failure and resource limitation; A7xx, out of resources, is another.
_PASSING_FAILURES = (0x0110, 0x0213)

# pynetdicom's own handlers format every message for its debug log, shown or not.
_config.LOG_HANDLER_LEVEL = "none"


class OutageError(Exception):
    """The peer is away or busy; the same bytes may be accepted later."""


class RefusedError(Exception):
    """The peer will not take this object."""


def tune_socket(event: evt.Event) -> None:
    connection = event.assoc.dul.socket
    assert connection and connection.socket
    # pynetdicom's own time-outs cannot end a read or write that is stuck within a PDU.
    connection.socket.settimeout(event.assoc.network_timeout)
    # Delayed acknowledgements would cost about 40 ms an object.
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


@contextmanager
def connect(
    peer: Peer, ae_title: str, offers: list[tuple[str, str]] | None = None
) -> Iterator[Callable[[Dataset], None]]:
    """One association, as a function that stores an object. `offers` pairs SOP classes with syntaxes."""
    entity = AE(ae_title)
    entity.connection_timeout, entity.acse_timeout, entity.dimse_timeout, entity.network_timeout = 5, 15, 30, 60
    # A context for each pair, so that refusing one class leaves the others.
    for offer in offers or [(sop_class, syntax) for sop_class in OUTPUT_CLASSES for syntax in OUTPUT_SYNTAXES]:
        entity.add_requested_context(*offer)
    where = f"{peer.ae_title} at {peer.host}:{peer.port}"
    try:
        association = entity.associate(
            peer.host,
            peer.port,
            ae_title=peer.ae_title,
            # Left empty, it is looked up again for every association.
            bind_address=("::" if ":" in peer.host else "0.0.0.0", 0),
            evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket)],
        )
    except OSError as error:
        raise OutageError(f"cannot reach {where}: {error}") from error
    if association.is_rejected:
        raise OutageError(f"{where} rejected the association; check its AE title, and that it knows {ae_title}")
    if not association.is_established:
        raise OutageError(
            f"{where} accepts none of our objects" if association.rejected_contexts else f"cannot reach {where}"
        )
    try:
        yield lambda dataset: _store(association, dataset)
    finally:
        association.release()


def _store(association: Association, dataset: Dataset) -> None:
    if dataset.SOPClassUID not in {context.abstract_syntax for context in association.accepted_contexts}:
        raise RefusedError(f"{dataset.SOPClassUID.name} is not accepted")
    if not association.is_established:
        raise OutageError("the association was aborted")
    answer = association.send_c_store(dataset)
    if (status := answer.get("Status")) is None:
        raise OutageError("no answer to C-STORE")
    # Warnings (Bxxx) mean that the object was stored.
    if status in (0, _DUPLICATE_INSTANCE) or status >> 12 == 0xB:
        return
    error = OutageError if status >> 8 == 0xA7 or status in _PASSING_FAILURES else RefusedError
    raise error(f"C-STORE status {status:04X}")
