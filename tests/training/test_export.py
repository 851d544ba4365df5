from functools import partial
from hashlib import sha256

import numpy as np
import onnx
import pytest
import timm
import torch
from safetensors.torch import save_file

from screening.engines.choice import EngineChoice, open_engine
from screening.engines.openvino_cpu import OpenVinoEngine
from screening.errors import BundleError, ConfigError
from screening.imaging.decode import decode_picture
from screening.imaging.disc import load_field
from screening.model.bundle import Bundle
from tests.support import needs
from training.export import PORT, make_bundle
from training.labelled import read_split
from training.networks import OrdinalMember


@pytest.fixture(scope="module")
def photographs():
    files = sorted(needs.data("fundus/fullsize").glob("*.jpg"))
    files += [row.path for row in read_split([needs.data("fundus/deepdrid/labels.csv")], "val")[::50]]
    return np.stack([PORT.prepare(load_field(partial(decode_picture, file.read_bytes()))[0]) for file in files])


def weights(name):
    return needs.data(f"weights/{name}.safetensors")


def by_autograd(name, photographs):
    """Logits and textbook Grad-CAM, through timm's own head."""
    member = OrdinalMember.from_file(weights(name))
    with torch.no_grad():
        features = torch.cat([member.features(torch.from_numpy(one[None])) for one in photographs])
    logits = member.backbone.network.forward_head(features.requires_grad_())
    (gradient,) = torch.autograd.grad(logits[:, 1].sum(), features)
    cam = (gradient.mean(dim=(2, 3), keepdim=True) * features).sum(dim=1).relu()
    return logits.detach().numpy(), cam.detach().numpy()


def assert_matches(outputs, logits, cam, record_property):
    error = np.abs(1 / (1 + np.exp(-outputs["logits"])) - 1 / (1 + np.exp(-logits))).max()
    correlation = min(np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(outputs["heat"], cam, strict=True))
    record_property("parity", (error, correlation))
    assert error <= 0.02
    assert correlation >= 0.999


def test_the_shipped_graph_matches_pytorch_and_autograd(bundle, grader, photographs, record_property):
    (member,) = bundle.manifest.members
    assert member.weights_sha256 == sha256(weights(member.architecture).read_bytes()).hexdigest()
    outputs = grader.engine.run({PORT.name: photographs})
    assert_matches(outputs, *by_autograd(member.architecture, photographs), record_property)


def test_the_shipped_graph_is_half_precision_between_uint8_and_float(bundle):
    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(bundle.graph), strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.input, *graph.output)}
    *backbone, head = (types[node.output[0]] for node in graph.node if node.op_type == "Conv")
    assert set(backbone) == {onnx.TensorProto.FLOAT16}
    assert head == types["logits"] == types["heat"] == onnx.TensorProto.FLOAT
    assert types[PORT.name] == onnx.TensorProto.UINT8
    assert b"site-packages" not in bundle.graph


def test_an_ensemble_is_exported_calibrated_and_served(photographs, tmp_path, record_property):
    rows = read_split([needs.data("fundus/deepdrid/labels.csv")], "val")
    chosen = [row for grade in range(5) for row in [row for row in rows if row.grade == grade][:10]]
    labels = tmp_path / "labels.csv"
    unread = "missing.jpg,0,test\n"
    labels.write_text("file,grade,split\n" + unread + "".join(f"{row.path},{row.grade},val\n" for row in chosen))
    names = ["efficientnet_b0", "resnet18"]
    make_bundle("pair", [weights(name) for name in names], [labels], []).save(tmp_path / "bundle")

    bundle = Bundle.open(tmp_path / "bundle")
    assert bundle.manifest.metrics["validation"]["sensitivity"] >= 0.9
    assert "openvino" in open_engine(bundle, EngineChoice.CPU, tmp_path).name
    logits, cams = zip(*(by_autograd(name, photographs[::3]) for name in names), strict=True)
    outputs = OpenVinoEngine(bundle.graph).run({PORT.name: photographs[::3]})
    assert_matches(outputs, np.mean(logits, axis=0), np.mean(cams, axis=0), record_property)


def test_a_bad_grade_names_its_line(tmp_path):
    (tmp_path / "labels.csv").write_text("file,grade,split\na.jpg,7,val\n")
    with pytest.raises(ConfigError, match="line 2: grade '7'"):
        read_split([tmp_path / "labels.csv"], "val")


@pytest.mark.parametrize(
    ("name", "outputs", "message"),
    [
        ("convnext_atto", 4, "average pooling"),
        ("mobilenetv3_small_050", 4, "average pooling"),
        ("resnet18", 5, "4 outputs"),
    ],
)
def test_weights_that_would_export_wrongly_are_refused(tmp_path, name, outputs, message):
    path = tmp_path / f"{name}.safetensors"
    save_file(timm.create_model(name, num_classes=outputs).state_dict(), path)
    with pytest.raises(BundleError, match=message):
        OrdinalMember.from_file(path)
