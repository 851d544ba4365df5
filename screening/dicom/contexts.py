"""Which objects the listener accepts, and in which encoding."""

from collections.abc import Sequence

from pydicom import uid
from pynetdicom import ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, build_context
from pynetdicom.presentation import PresentationContext

from screening.dicom.pixels import DECODERS

VERIFICATION = uid.UID("1.2.840.10008.1.1")
# Every standard storage class, so that a PACS which forwards whole studies is never blocked.
SOP_CLASSES = {VERIFICATION, *(context.abstract_syntax for context in AllStoragePresentationContexts)}
# A deflated object's size is unknown until it is in memory, and every sender has another encoding.
_SYNTAXES = set(ALL_TRANSFER_SYNTAXES) - {uid.DeflatedExplicitVRLittleEndian}


def contexts_for(proposed: Sequence[PresentationContext]) -> list[PresentationContext]:
    """Accept each class in the sender's own order of preference, with what we can decode first.

    A fixed order would make some senders compress lossily, and others decompress when they cannot.
    """
    offered: dict[uid.UID, list[uid.UID]] = {}
    for context in proposed:
        if context.abstract_syntax and context.abstract_syntax in SOP_CLASSES:
            offered.setdefault(context.abstract_syntax, []).extend(s for s in context.transfer_syntax if s in _SYNTAXES)
    return [
        build_context(sop_class, sorted(dict.fromkeys(syntaxes), key=lambda syntax: syntax not in DECODERS))
        for sop_class, syntaxes in offered.items()
        if syntaxes
    ]
