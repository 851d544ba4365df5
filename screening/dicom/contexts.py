"""Which objects we accept, and in which encoding."""

from collections.abc import Sequence

from pydicom import uid
from pynetdicom import ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, build_context, register_uid
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import StorageServiceClass

from screening.dicom.pixels import DECODERS

VERIFICATION = uid.UID("1.2.840.10008.1.1")
COMMITMENT = uid.UID("1.2.840.10008.1.20.1")
# A deflated object's size is unknown until it is in memory, and every sender has another encoding.
SYNTAXES = [uid.UID(syntax) for syntax in ALL_TRANSFER_SYNTAXES if syntax != uid.DeflatedExplicitVRLittleEndian]

_STORAGE_ROOT = "1.2.840.10008.5.1.4.1.1."
# pynetdicom serves only the classes it knows, and keeps each that it is taught. Others join as they are proposed.
_storage_classes = {context.abstract_syntax for context in AllStoragePresentationContexts}
_MAX_STORAGE_CLASSES = 2000


def is_storage(sop_class: uid.UID) -> bool:
    """Standard, retired, new and private classes alike, so that a PACS which forwards whole studies never blocks."""
    if sop_class not in _storage_classes and len(_storage_classes) < _MAX_STORAGE_CLASSES:
        retired_or_new = sop_class.startswith(_STORAGE_ROOT) and ("Storage" in sop_class.name or not sop_class.type)
        if sop_class.is_valid and (sop_class.is_private or retired_or_new):
            register_uid(sop_class, f"Storage_{sop_class.replace('.', '_')}", StorageServiceClass)
            _storage_classes.add(sop_class)
    return sop_class in _storage_classes


def contexts_for(proposed: Sequence[PresentationContext]) -> list[PresentationContext]:
    """Accept each class in the sender's own order of preference, with what we can decode first.

    A fixed order would make some senders compress lossily, and others decompress when they cannot.
    """
    offered: dict[uid.UID, list[uid.UID]] = {}
    for context in proposed:
        sop_class = context.abstract_syntax
        if sop_class and (sop_class in (VERIFICATION, COMMITMENT) or is_storage(sop_class)):
            offered.setdefault(sop_class, []).extend(s for s in context.transfer_syntax if s in SYNTAXES)
    accepted = [
        build_context(sop_class, sorted(dict.fromkeys(syntaxes), key=lambda syntax: syntax not in DECODERS))
        for sop_class, syntaxes in offered.items()
        if syntaxes
    ]
    for context in accepted:
        if context.abstract_syntax == COMMITMENT:
            # The archive calls, and asks to stay the provider.
            context.scu_role, context.scp_role = False, True
    return accepted
