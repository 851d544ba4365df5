"""Every method learns a small set of real photographs, and every member then serves from the graph."""

import numpy as np
import pytest
import torch

from screening.engines.openvino_cpu import OpenVinoEngine
from screening.engines.tensorrt_plan import build_plan, import_tensorrt
from screening.loading import load_photograph
from screening.model.manifest import HEAT, LOGITS
from tests.support import needs
from training.assembly import Trained, exported
from training.data.sources import Source, read_source
from training.fitting import fit
from training.learners import Lesson, MemberLearner
from training.networks.normalise import levels
from training.recipe import BUILT_IN, load_recipe
from training.starting import starting_member
from training.targets import targets_of, weights_of

# From random weights, and small enough for a CPU. All else is as the recipe has it.
QUICK = {"start": "random", "epochs": 1, "batch_size": 6, "augmentation": (), "side": 96, "backbone_side": None}
MEMBERS = {
    "inception-resnet-v2": ("explainable", 0, {"learning_rate": 2e-4, "side": 75}),
    "resnet-50": ("coarse-and-fine", 0, {"side": 64}),
    "densenet-201": ("coarse-and-fine", 1, {"side": 64}),
    "nasnet": ("coarse-and-fine", 2, {"side": 64}),
    "nts-net": ("coarse-and-fine", 3, {"architecture": "resnet10t", "learning_rate": 1e-3, "dropout": 0, "epochs": 2}),
    "sampler": ("coarse-and-fine", 4, {"side": 128, "backbone_side": 64, "saliency": "resnet10t"}),
    "ordinal-sampler": ("default", 1, {"learning_rate": 1e-3, "blocks": "all"}),
    "transformer": (
        "default",
        0,
        {"architecture": "test_vit", "normalisation": "local", "learning_rate": 5e-3, "blocks": "all"},
    ),
}


@pytest.fixture(scope="module")
def rows():
    every = read_source(Source(path=needs.data("fundus/deepdrid/labels.csv")))
    training = [row for row in every if row.split == "train"]
    return [row for grade in (0, 4) for row in [row for row in training if row.truth.lowest == grade][::17][:3]]


def learnt(name, index, changes, rows, folder, steps=10):
    """The member after a few steps, its task, and the photographs as it takes them."""
    recipe = load_recipe(BUILT_IN / name, data=[folder])
    settings, task = recipe.members[index].model_copy(update=QUICK | changes), recipe.task
    squares = np.stack([settings.port.prepare(load_photograph(row.path).field) for row in rows])
    files = [folder / f"{number}.npy" for number in range(len(rows))]
    for file, square in zip(files, squares, strict=True):
        np.save(file, square)

    def lesson(times):
        return Lesson(
            files * times,
            [""] * len(rows) * times,
            targets_of(rows * times, task, {}, 0),
            weights_of(rows * times, task, 1),
        )

    torch.manual_seed(0)
    member, pixels = starting_member(settings, len(task.cuts)), levels(torch.from_numpy(squares))
    settle(member, pixels)
    fit(MemberLearner(member, settings, lesson(steps), lesson(1), 0), recipe.hardware, folder / "run")
    settle(member, pixels)
    return member, task, squares


@torch.no_grad()
def settle(member, pixels):
    """So few steps leave batch normalisation's running statistics far from those of the photographs."""
    torch.optim.swa_utils.update_bn([pixels], member)
    member.eval()


def assert_separates(logits, task):
    healthy, diseased = np.split(np.asarray(logits)[:, task.decisive], 2)
    assert healthy.max() < 0 < diseased.min()


@pytest.mark.parametrize("method", MEMBERS)
def test_a_member_fits_a_small_set_and_serves_on_every_engine(method, rows, tmp_path):
    member, task, squares = learnt(*MEMBERS[method], rows, tmp_path)
    bundle = exported("test", task, [Trained(member, method, "")], None)
    outputs = OpenVinoEngine(bundle.graph).run({member.design.port.name: squares})
    with torch.no_grad():
        logits, heat = member(levels(torch.from_numpy(squares)))

    assert_separates(outputs[LOGITS], task)
    assert torch.tensor(outputs[LOGITS]).sigmoid().numpy() == pytest.approx(logits.sigmoid().numpy(), abs=0.02)
    assert np.corrcoef(outputs[HEAT].ravel(), heat.ravel())[0, 1] > 0.99
    assert build_plan(import_tensorrt(), bundle.graph)


@pytest.mark.parametrize("name", sorted(path.stem for path in BUILT_IN.glob("explainable-*.toml")))
def test_the_other_configurations_of_the_explainability_paper_fit_too(name, rows, tmp_path):
    member, task, squares = learnt(name, 0, {"architecture": "resnet10t", "side": 64}, rows, tmp_path, steps=15)
    with torch.no_grad():
        assert_separates(member(levels(torch.from_numpy(squares)))[0], task)
