"""Both GPU engines, on a real GPU: pytest -m gpu."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest

from screening.engines.choice import EngineChoice, open_engine
from screening.errors import EngineError
from screening.grading import Grader
from tests.support import camera, needs
from tests.support.peers import run

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module", params=[EngineChoice.TENSORRT, EngineChoice.ONNXRUNTIME])
def gpu(request, bundle, tmp_path_factory):
    """The choice, and its engine once that has passed the parity check."""
    if request.param is EngineChoice.TENSORRT and not find_spec("pycuda"):
        pytest.skip("needs the tensorrt or tensorrt-rtx extra")
    try:
        return request.param, open_engine(bundle, request.param, tmp_path_factory.mktemp("plans"))
    except EngineError as error:
        if "refuses to load a plan" in str(error):
            pytest.skip(str(error))
        raise


@pytest.mark.parametrize("size", [1, 2, 16, 17, 32, 70])
def test_any_batch_size_matches_pytorch(gpu, bundle, size):
    rows = np.random.default_rng(size).integers(3, size=size)
    outputs = gpu[1].run({port.name: bundle.parity[port.name][rows] for port in bundle.manifest.inputs})
    probabilities = bundle.manifest.calibration.probabilities
    assert np.abs(probabilities(outputs["logits"]) - probabilities(bundle.parity["logits"][rows])).max() <= 0.02
    assert np.corrcoef(outputs["heat"].ravel(), bundle.parity["heat"][rows].ravel())[0, 1] >= 0.999


@pytest.mark.parametrize("source", ["samples", "real"])
def test_photographs_score_as_on_the_cpu(gpu, bundle, grader, tmp_path, source):
    if source == "real":
        files = sorted(needs.data("fundus/fullsize").glob("*.jpg"))
    else:
        files = [camera.save(tmp_path / kind, camera.photograph(kind, "L")) for kind in ("healthy", "diseased")]
    for on_gpu, on_cpu in zip(Grader(bundle, gpu[1]).grade(files), list(grader.grade(files)), strict=True):
        assert on_gpu.finding.engine == gpu[1].name
        assert on_gpu.finding.p_at_least == pytest.approx(on_cpu.finding.p_at_least, abs=0.02)


def test_the_whole_loop(gpu, tmp_path):
    said = run(sys.executable, "-m", "drscreen", "demo", "--engine", gpu[0], "--out", tmp_path)
    assert gpu[1].name in said
    assert len(list(tmp_path.glob("*/report.pdf"))) == 3


def test_a_lane_copies_to_the_device_and_back():
    cuda = pytest.importorskip("pycuda.driver")
    from screening.engines.cuda_lane import CudaLane

    cuda.init()
    cuda.Device(0).retain_primary_context().push()
    try:
        lane = CudaLane({"x": ((8, 1000), np.dtype(np.float32))})
        first = np.random.default_rng(0).random((5, 1000), np.float32)
        lane.upload({"x": first})
        returned = lane.download(["x"], 5)["x"]
        cuda.memcpy_htod(lane.address("x"), first * 2)
        assert np.array_equal(lane.download(["x"], 5)["x"], first * 2)
        assert np.array_equal(returned, first)
    finally:
        cuda.Context.pop()
