"""Open and write model bundles."""

import json
from dataclasses import dataclass
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from screening.errors import BundleError
from screening.model.manifest import FORMAT_VERSION, Manifest

DEFAULT = Path(__file__).with_name("default")
MANIFEST = "manifest.json"
GRAPH = "model.onnx"
PARITY = "parity.npz"

Tensors = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    graph: bytes
    # Some inputs, and the outputs that PyTorch gave for them.
    parity: Tensors

    @classmethod
    def open(cls, folder: Path | None = None) -> "Bundle":
        """Read and verify the bundle in `folder`, or the one that ships with drscreen."""
        folder = folder or DEFAULT
        try:
            document = json.loads((folder / MANIFEST).read_bytes())
            if document["format_version"] != FORMAT_VERSION:
                raise BundleError(
                    f"{folder} has bundle format {document['format_version']}, and this release reads "
                    f"format {FORMAT_VERSION}; upgrade drscreen"
                )
            manifest = Manifest.model_validate(document)
            files = {name: (folder / name).read_bytes() for name in (GRAPH, PARITY)}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BundleError(f"{folder} is not a usable model bundle: {error}") from error
        for name, data in files.items():
            if sha256(data).hexdigest() != manifest.checksums.get(name):
                raise BundleError(f"{folder / name} does not match its checksum; copy the bundle again")
        return cls(manifest, files[GRAPH], dict(np.load(BytesIO(files[PARITY]), allow_pickle=False)))

    def save(self, folder: Path) -> None:
        parity = BytesIO()
        np.savez_compressed(parity, allow_pickle=False, **self.parity)
        files = {GRAPH: self.graph, PARITY: parity.getvalue()}
        checksums = {name: sha256(data).hexdigest() for name, data in files.items()}
        manifest = self.manifest.model_copy(update={"checksums": checksums})
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in {**files, MANIFEST: manifest.model_dump_json(indent=2).encode() + b"\n"}.items():
            (folder / name).write_bytes(data)
