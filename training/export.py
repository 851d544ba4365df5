"""Make a model bundle from trained weights and validation photographs."""

import re
from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path

import numpy as np
import torch
from rich.progress import track

from screening.engines.base import Engine, join
from screening.engines.openvino_cpu import OpenVinoEngine
from screening.engines.parity import check_parity
from screening.errors import ConfigError, UnreadableError
from screening.findings import Grade
from screening.imaging import sample
from screening.imaging.decode import decode_picture
from screening.imaging.disc import find_field, load_field
from screening.model.bundle import Bundle, Tensors
from screening.model.manifest import HEAT, LOGITS, NAME_PATTERN, REFERRAL_CUT, Input, Manifest, Member
from training.calibration import fit_calibration, fit_thresholds
from training.graph import export_graph
from training.labelled import Labelled, read_split
from training.networks import Ensemble, OrdinalMember

PORT = Input(name="disc_512", preprocessing="disc", side=512)


def make_bundle(name: str, weights: Sequence[Path], labels: Sequence[Path], training_data: Sequence[str]) -> Bundle:
    """Export the weights, then calibrate on the `val` rows of `labels` through the exported graph."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise ConfigError(f"the name '{name}' must be 1 to 32 letters, digits or . _ + -")
    validation = read_split(labels, "val")
    ensemble = Ensemble([OrdinalMember.from_file(path) for path in weights]).eval()
    graph = export_graph(ensemble, PORT)
    engine = OpenVinoEngine(graph)
    outputs = join([_score(engine, photograph) for photograph in track(validation, "Scoring validation rows")])
    grades = np.array([photograph.grade for photograph in validation])
    calibration = fit_calibration(outputs[LOGITS], grades)
    probabilities = calibration.probabilities(outputs[LOGITS])
    thresholds = fit_thresholds(probabilities, grades)
    referred, referable = probabilities[:, REFERRAL_CUT] >= thresholds.at_least[REFERRAL_CUT], grades >= Grade.MODERATE
    manifest = Manifest(
        name=name,
        members=tuple(Member(architecture=p.stem, weights_sha256=sha256(p.read_bytes()).hexdigest()) for p in weights),
        inputs=(PORT,),
        calibration=calibration,
        thresholds=thresholds,
        heat_full_scale=round(float(np.quantile(outputs[HEAT][referable].max(axis=(1, 2)), 0.25)), 2),
        training_data=tuple(training_data),
        metrics={
            "validation": {
                "sets": sorted({photograph.collection for photograph in validation}),
                "photographs": len(validation),
                "sensitivity": round(float(referred[referable].mean()), 4),
                "specificity": round(float((~referred[~referable]).mean()), 4),
            }
        },
    )
    bundle = Bundle(manifest, graph, _parity_probes(ensemble))
    check_parity(engine, bundle)
    return bundle


def _score(engine: Engine, photograph: Labelled) -> Tensors:
    try:
        field, _ = load_field(partial(decode_picture, photograph.path.read_bytes()))
    except (OSError, ValueError, UnreadableError) as error:
        raise UnreadableError(f"{photograph.path} cannot be read: {error}") from error
    return engine.run({PORT.name: PORT.prepare(field)[None]})


def _parity_probes(ensemble: Ensemble) -> Tensors:
    """Public-domain pictures, so no patient's photograph travels in a bundle.

    A few lesions give middling probabilities, where an error in an engine shows most.
    """
    healthy = sample.healthy_left_eye()
    probes = np.stack([PORT.prepare(find_field(sample.with_painted_lesions(healthy, count))) for count in (20, 2, 0)])
    with torch.no_grad():
        logits, heat = ensemble(torch.from_numpy(probes))
    return {PORT.name: probes, LOGITS: logits.numpy(), HEAT: heat.numpy()}
