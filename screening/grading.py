"""From files to findings: decode, check, score and grade photographs."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from screening.dicom.header import Header, read_dataset
from screening.dicom.pixels import decode_dataset
from screening.dicom.scope import rule_out
from screening.engines.base import Engine
from screening.errors import EngineError, UnreadableError
from screening.findings import Finding, Status
from screening.imaging import quality
from screening.imaging.decode import MAX_BYTES, Pixels, decode_picture, signature
from screening.imaging.disc import load_field
from screening.imaging.quality import Flaw, Problem
from screening.imaging.view import View, preview
from screening.lookahead import map_ahead
from screening.model.bundle import Bundle
from screening.model.manifest import HEAT, LOGITS, REFERRAL_CUT, Floats


@dataclass(frozen=True)
class Graded:
    finding: Finding
    # For reports; None unless the network saw the photograph and views were asked for.
    view: View | None = None


@dataclass(frozen=True)
class _Prepared:
    inputs: dict[str, Pixels]
    problem: Problem | None
    decoder: str
    preview: bytes | None


@dataclass(frozen=True)
class Grader:
    bundle: Bundle
    engine: Engine
    with_views: bool = True

    def grade(self, paths: Iterable[Path]) -> Iterator[Graded]:
        """One result for each DICOM or picture file, in order. The next batch decodes while this one runs."""
        size = self.engine.batch_size
        # The decoders and OpenCV release the interpreter lock, so threads use every core.
        prepared = map_ahead(self._prepare, paths, threads=min(16, os.cpu_count() or 1), ahead=size)
        while batch := list(islice(prepared, size)):
            yield from self._finish(batch)

    def _prepare(self, path: Path) -> _Prepared | Finding:
        try:
            return self._examine(path)
        except UnreadableError as error:
            return Finding(status=Status.UNREADABLE, reason=str(error))
        # Broken input makes the decoders raise almost anything, and it must cost only its own file.
        except Exception as error:
            detail = " ".join(str(error).split())[:200] or type(error).__name__
            return Finding(status=Status.UNREADABLE, reason=f"cannot be read: {detail}")

    def _examine(self, path: Path) -> _Prepared | Finding:
        if path.stat().st_size > MAX_BYTES:
            raise UnreadableError(f"the file is over the limit of {MAX_BYTES >> 20} MiB")
        if signature(path) == "picture":
            fundus, decoder = load_field(partial(decode_picture, path.read_bytes()))
        else:
            dataset = read_dataset(path, pixels=True)
            if "SOPClassUID" not in dataset and "PixelData" not in dataset:
                # pydicom drops all it has read when compressed pixel data ends early.
                dataset = read_dataset(path)
            if "SOPClassUID" not in dataset:
                raise UnreadableError("not a DICOM, JPEG, PNG, TIFF or WebP file")
            # Without its UIDs it belongs to no study, and must not seem to have been screened with one.
            Header.of(dataset)
            if finding := rule_out(dataset):
                return finding
            fundus, decoder = load_field(partial(decode_dataset, dataset))
        problem = quality.find_problem(fundus)
        if problem and problem.flaw is Flaw.OTHER_KIND:
            return Finding(status=Status.SKIPPED, reason=problem.reason)
        inputs = {port.name: port.prepare(fundus) for port in self.bundle.manifest.inputs}
        return _Prepared(inputs, problem, decoder, preview(fundus) if self.with_views else None)

    def _finish(self, batch: list[_Prepared | Finding]) -> Iterator[Graded]:
        scores = self._score([item for item in batch if isinstance(item, _Prepared)])
        for item in batch:
            if isinstance(item, Finding):
                yield Graded(item)
            else:
                logits, heat = next(scores)
                view = View(item.preview, heat / self.bundle.manifest.heat_full_scale) if item.preview else None
                yield Graded(self._judge(item, logits), view)

    def _score(self, batch: list[_Prepared]) -> Iterator[tuple[Floats, Floats]]:
        outputs = self.engine.run({name: np.stack([item.inputs[name] for item in batch]) for name in batch[0].inputs})
        # NaN is below no threshold and above none, so it would read as a healthy eye.
        if not all(np.isfinite(output).all() for output in outputs.values()):
            raise EngineError(f"{self.engine.name} returned values that are not numbers")
        yield from zip(outputs[LOGITS], outputs[HEAT], strict=True)

    def _judge(self, photograph: _Prepared, logits: Floats) -> Finding:
        manifest, problem = self.bundle.manifest, photograph.problem
        probabilities = manifest.calibration.probabilities(logits).round(4)
        grade = manifest.thresholds.grade(probabilities)
        confident = grade.referable and probabilities[REFERRAL_CUT] >= manifest.thresholds.confident
        finding = partial(Finding, model=manifest.name, engine=self.engine.name, decoder=photograph.decoder)
        if problem and not (problem.flaw is Flaw.POOR and confident):
            return finding(status=Status.UNGRADABLE, reason=problem.reason, suspicious=grade.referable)
        warning = problem.reason if problem else None
        return finding(status=Status.GRADED, grade=grade, p_at_least=tuple(probabilities), warning=warning)
