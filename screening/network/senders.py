"""Hand one stored output to a DICOMweb archive, a FHIR server or an HL7 receiver, and check its answer."""

import re
import socket
import time
from hashlib import sha256
from typing import Any

import httpx2

from screening.dicom.sender import ANSWER_SECONDS, CONNECT_SECONDS
from screening.dicom.statuses import OutageError, RefusedError, UnreachableError, require_stored
from screening.errors import ConfigError
from screening.network.http import exchange, json_of, require_success
from screening.network.multipart import DICOM
from screening.records import fhir, hl7
from screening.settings.peers import Peer

DICOM_JSON = "application/dicom+json"

_FAILED_SOP_SEQUENCE, _FAILURE_REASON = "00081198", "00081197"
_START_BLOCK, _END_BLOCK = b"\x0b", b"\x1c\r"
_MAX_ACKNOWLEDGEMENT_BYTES = 2**20
# HL7 table 0357: the message's type, event, processing ID or version is not supported.
_UNSUPPORTED = {"200", "201", "202", "203"}


def stow(client: httpx2.Client, data: bytes) -> None:
    boundary = sha256(data).hexdigest()
    body = f"--{boundary}\r\nContent-Type: {DICOM}\r\n\r\n".encode() + data + f"\r\n--{boundary}--\r\n".encode()
    headers = {"Content-Type": f'multipart/related; type="{DICOM}"; boundary={boundary}', "Accept": DICOM_JSON}
    with exchange(client, "POST", "studies", content=body, headers=headers) as response:
        if failure := _dig(json_of(response), _FAILED_SOP_SEQUENCE, "Value", 0):
            reason = str(_dig(failure, _FAILURE_REASON, "Value", 0))
            require_stored((reason.isdecimal() and int(reason)) or 0xC000, "STOW-RS")
        else:
            require_success(response)


def post_bundle(client: httpx2.Client, data: bytes) -> None:
    headers = {"Content-Type": fhir.MEDIA_TYPE, "Accept": fhir.MEDIA_TYPE, "Prefer": "return=minimal"}
    with exchange(client, "POST", "", content=data, headers=headers) as response:
        answer = json_of(response)
        # The code alone, as its words often quote the patient.
        require_success(response, re.sub(r"[^a-z-]", "", str(_dig(answer, "issue", 0, "code") or ""))[:32])
    entries = _dig(answer, "entry")
    for entry in entries if isinstance(entries, list) else ():
        if (status := str(_dig(entry, "response", "status"))[:3]).isdecimal() and int(status) >= 400:
            raise RefusedError(f"a resource got HTTP {status}")
    if _dig(answer, "resourceType") == "OperationOutcome" and _dig(answer, "issue", 0, "severity") in (
        "error",
        "fatal",
    ):
        raise RefusedError("the server answered with an error")


def open_mllp(peer: Peer) -> socket.socket:
    try:
        context = peer.tls and peer.tls.for_client()
        connection = socket.create_connection((peer.host, peer.port), CONNECT_SECONDS)
        return context.wrap_socket(connection, server_hostname=peer.host) if context else connection
    except (OSError, ConfigError) as error:
        raise UnreachableError(f"cannot reach {peer.where}: {error}") from error


def send_hl7(peer: Peer, message: bytes) -> None:
    """On a connection of its own, since many receivers close theirs after each message."""
    with open_mllp(peer) as connection:
        try:
            connection.settimeout(ANSWER_SECONDS)
            connection.sendall(_START_BLOCK + message + _END_BLOCK)
            answer = _await_acknowledgement(connection, hl7.control_id(message))
        except OSError as error:
            raise OutageError(f"no acknowledgement from {peer.where}: {error}") from error
    if answer.code not in ("AA", "CA"):
        # AR and CE are for trouble on the receiver's side, unless it says that it cannot take such messages.
        permanent = answer.code in ("AE", "CR") or _UNSUPPORTED & set(answer.conditions)
        detail = " ".join(["HL7 acknowledgement", answer.code[:2], *answer.conditions])
        raise (RefusedError if permanent else OutageError)(detail)


def _await_acknowledgement(connection: socket.socket, control_id: str) -> hl7.Acknowledgement:
    received, deadline = b"", time.monotonic() + ANSWER_SECONDS
    while _END_BLOCK not in received and len(received) < _MAX_ACKNOWLEDGEMENT_BYTES:
        connection.settimeout(max(deadline - time.monotonic(), 0.001))
        if not (chunk := connection.recv(65536)):
            raise OSError("it closed the connection")
        received += chunk
    answer = hl7.read_acknowledgement(received.partition(_START_BLOCK)[2].partition(_END_BLOCK)[0])
    if not answer or answer.control_id != control_id:
        raise OSError("its answer does not acknowledge our message")
    return answer


def _dig(value: Any, *path: str | int) -> Any:
    """None wherever a peer's JSON is not of the expected shape."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value
