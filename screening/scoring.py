"""Run photographs through a bundle's preprocessing, quality checks and graph."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from screening.cores import usable_cores
from screening.engines.base import Engine
from screening.errors import EngineError
from screening.findings import Finding, Status
from screening.imaging import quality
from screening.imaging.disc import Field
from screening.imaging.quality import Flaw, Problem
from screening.imaging.view import View, preview
from screening.loading import Photograph, load_photograph, unreadable
from screening.lookahead import map_ahead
from screening.model.bundle import Bundle, Tensors
from screening.model.manifest import HEAT, QUALITY


@dataclass(frozen=True)
class Scored:
    """One photograph that the graph has seen. It holds the pixels, so keep few."""

    photograph: Photograph
    # The crop whose square the heat map covers.
    frame: Field
    # Its row of each of the graph's outputs.
    outputs: Tensors
    problem: Problem | None
    view: View | None = None


@dataclass(frozen=True)
class _Prepared:
    unscored: Scored
    inputs: Tensors
    preview: bytes | None


def score(paths: Iterable[Path], bundle: Bundle, engine: Engine, *, with_views: bool) -> Iterator[Scored | Finding]:
    """For each file in order, its scores or why it has none. The next batch decodes while this one runs."""
    size = engine.batch_size
    # The decoders and OpenCV release the interpreter lock, so threads use every core.
    threads = min(16, usable_cores())
    prepared = map_ahead(lambda path: _prepare(path, bundle, with_views), paths, threads=threads, ahead=size)
    while batch := list(islice(prepared, size)):
        rows = _run(engine, [item.inputs for item in batch if isinstance(item, _Prepared)])
        for item in batch:
            yield item if isinstance(item, Finding) else _finish(item, next(rows), bundle)


def _prepare(path: Path, bundle: Bundle, with_views: bool) -> _Prepared | Finding:
    photograph = load_photograph(path)
    if isinstance(photograph, Finding):
        return photograph
    ports, field = bundle.manifest.inputs, photograph.field
    try:
        problem = quality.find_plain_problem(field) if bundle.manifest.quality else quality.find_problem(field)
        if skipped := _skipped(problem):
            return skipped
        frame = ports[0].crop(field)
        inputs = {port.name: port.prepare(field) for port in ports}
        return _Prepared(Scored(photograph, frame, {}, problem), inputs, preview(frame) if with_views else None)
    # One odd picture must not cost the rest of its batch.
    except Exception as error:
        return unreadable(error)


def _run(engine: Engine, batch: list[Tensors]) -> Iterator[Tensors]:
    outputs = engine.run({name: np.stack([inputs[name] for inputs in batch]) for name in batch[0]})
    # NaN is below no threshold and above none, so it would read as a healthy eye.
    if not all(np.isfinite(output).all() for output in outputs.values()):
        raise EngineError(f"{engine.name} returned values that are not numbers")
    for row in range(len(batch)):
        yield {name: output[row] for name, output in outputs.items()}


def _finish(item: _Prepared, outputs: Tensors, bundle: Bundle) -> Scored | Finding:
    problem = item.unscored.problem
    if gradability := bundle.manifest.quality:
        # The model first, since it names the cause: a dark field also measures as a partial one.
        problem = quality.worst(gradability.problem(outputs[QUALITY]), problem)
    heat = (outputs[HEAT] / bundle.manifest.heat_full_scale).astype(np.float32)
    view = View(item.preview, heat) if item.preview else None
    return _skipped(problem) or replace(item.unscored, outputs=outputs, problem=problem, view=view)


def _skipped(problem: Problem | None) -> Finding | None:
    if problem is None or problem.flaw < Flaw.OTHER_KIND:
        return None
    return Finding(status=Status.SKIPPED, reason=problem.reason, wide_field=problem.flaw is Flaw.OTHER_VIEW)
