"""The DICOM listener: C-ECHO and C-STORE."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import ip_address

from pydicom import Dataset
from pydicom.uid import UID
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.pdu import P_DATA_TF
from sqlalchemy.exc import SQLAlchemyError

from screening.dicom.contexts import VERIFICATION, contexts_for
from screening.dicom.sender import tune_socket
from screening.dicom.transfer import Transfer
from screening.errors import ConfigError, UnreadableError
from screening.imaging.decode import MAX_BYTES
from screening.service import intake
from screening.service.site import Site

MAX_ASSOCIATIONS = 64
MAX_PDU_BYTES = 128 * 1024
IDLE_SECONDS = 120

_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_WATCH_SECONDS = 0.2

log = logging.getLogger(__name__)


@dataclass
class _Connection:
    syntaxes: dict[int | None, UID]
    transfer: Transfer | None = None
    last_study: str | None = None


class Listener:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._settings = site.settings.listener
        self._connections: dict[Association, _Connection] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        settings = self._settings
        entity = AE(settings.ae_title)
        entity.add_supported_context(VERIFICATION)
        entity.require_called_aet = True
        entity.maximum_associations, entity.maximum_pdu_size = MAX_ASSOCIATIONS, MAX_PDU_BYTES
        entity.acse_timeout, entity.network_timeout = 10, IDLE_SECONDS
        handlers: list[evt.EventHandlerType] = [
            (evt.EVT_CONN_OPEN, tune_socket),
            (evt.EVT_REQUESTED, self._on_request),
            (evt.EVT_REJECTED, self._on_rejected),
            (evt.EVT_PDU_RECV, self._on_pdu),
            (evt.EVT_C_STORE, self._on_store),
            (evt.EVT_DIMSE_SENT, self._on_answer),
            (evt.EVT_CONN_CLOSE, self._on_close),
        ]
        try:
            entity.start_server((settings.host, settings.port), block=False, evt_handlers=handlers)
        except OSError as error:
            raise ConfigError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from error
        stopped = threading.Event()
        threading.Thread(target=self._hold_studies_in_flight, args=(stopped,), daemon=True).start()
        log.info("listening on %s:%d as %s", settings.host, settings.port, settings.ae_title)
        try:
            yield
        finally:
            stopped.set()
            entity.shutdown()

    def _on_request(self, event: evt.Event) -> None:
        request = event.assoc.requestor.primitive
        assert request is not None
        address = ip_address(event.assoc.requestor.address)
        address = getattr(address, "ipv4_mapped", None) or address
        allowed = self._settings.allowed_senders
        if allowed and not any(s.ae_title == request.calling_ae_title and address in s.address for s in allowed):
            # Permanent, by the service user, calling AE title not recognised (PS3.8 9.3.4).
            event.assoc.acse.send_reject(1, 1, 3)
            self._on_rejected(event)
            event.assoc.kill()
        else:
            event.assoc.acceptor.supported_contexts = contexts_for(request.presentation_context_definition_list)

    def _on_rejected(self, event: evt.Event) -> None:
        request, answer = event.assoc.requestor.primitive, event.assoc.acceptor.primitive
        assert request is not None and answer is not None
        caller = f"{request.calling_ae_title} at {event.assoc.requestor.address}"
        log.warning("rejected %s, calling %s: %s", caller, request.called_ae_title, answer.reason_str)

    def _on_pdu(self, event: evt.Event) -> None:
        if not isinstance(event.pdu, P_DATA_TF):
            return
        if event.assoc not in self._connections:
            accepted = {context.context_id: context.transfer_syntax[0] for context in event.assoc.accepted_contexts}
            self._connections[event.assoc] = _Connection(accepted)
        connection = self._connections[event.assoc]
        connection.transfer = connection.transfer or Transfer()
        connection.transfer.add(event.pdu, connection.syntaxes)

    def _on_store(self, event: evt.Event) -> int | Dataset:
        connection = self._connections.get(event.assoc) or _Connection({})
        sender = event.assoc.requestor.ae_title
        try:
            if connection.transfer and connection.transfer.too_large:
                self._keep_truncated(connection.transfer, sender)
                raise UnreadableError(f"the object is over the limit of {MAX_BYTES >> 20} MiB")
            connection.last_study = intake.receive(self._site, event.encoded_dataset(), sender)
        except UnreadableError as error:
            log.warning("refused an object from %s: %s", sender, error)
            return _failure(_CANNOT_UNDERSTAND, str(error))
        except (OSError, SQLAlchemyError) as error:
            log.error("cannot store an object from %s: %s", sender, error)
            return _failure(_OUT_OF_RESOURCES, "cannot store the object now; send it again later")
        return _SUCCESS

    def _on_answer(self, event: evt.Event) -> None:
        if connection := self._connections.get(event.assoc):
            connection.transfer = None

    def _on_close(self, event: evt.Event) -> None:
        connection = self._connections.get(event.assoc)
        try:
            if connection and connection.transfer and not connection.transfer.complete:
                log.warning("a transfer from %s broke off", event.assoc.requestor.ae_title)
                self._keep_truncated(connection.transfer, event.assoc.requestor.ae_title)
        finally:
            self._connections.pop(event.assoc, None)

    def _keep_truncated(self, transfer: Transfer, sender: str) -> None:
        """Record a photograph that did not arrive whole, so that its study is not cleared without it."""
        if start := transfer.as_truncated_file():
            intake.receive(self._site, start, sender, interrupted=not transfer.complete)

    def _hold_studies_in_flight(self, stopped: threading.Event) -> None:
        seconds = max(self._settings.quiet_seconds, 5 * _WATCH_SECONDS)
        while not stopped.wait(_WATCH_SECONDS):
            for connection in list(self._connections.values()):
                transfer = connection.transfer
                try:
                    # Until its header is in, an object is taken for more of the study before it.
                    if transfer and (study := transfer.study_uid() or connection.last_study):
                        intake.hold(self._site, study, seconds)
                # One bad object or a database outage must not end the watch for all others.
                except Exception as error:
                    log.warning("cannot hold a study that is still arriving: %s", type(error).__name__)


def _failure(status: int, comment: str) -> Dataset:
    answer = Dataset()
    answer.Status = status
    answer.ErrorComment = comment[:64]
    return answer
