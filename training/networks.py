"""Ensemble members, and the single graph that serves them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from screening.errors import BundleError
from screening.model.manifest import CUTS, REFERRAL_CUT


class Backbone(nn.Module):
    """The layers that run in half precision; export finds them by this class."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, normalised: Tensor) -> Tensor:
        return cast(Tensor, self.network.forward_features(normalised))


class OrdinalMember(nn.Module):
    """A timm backbone with a pooled linear head that gives the logits of grade >= 1, 2, 3 and 4."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, architecture: str) -> None:
        super().__init__()
        network: Any = timm.create_model(architecture, num_classes=CUTS)
        self.backbone = Backbone(network)
        for name, key in (("mean", "mean"), ("deviation", "std")):
            self.register_buffer(name, 255 * torch.tensor(network.pretrained_cfg[key]).view(1, 3, 1, 1))

    @classmethod
    def from_file(cls, weights: Path) -> "OrdinalMember":
        """Load safetensors weights whose file is named after their timm architecture."""
        if not timm.is_model(weights.stem):
            raise BundleError(f"{weights}: name the file after its timm architecture, such as resnet18.safetensors")
        member = cls(weights.stem)
        try:
            member.backbone.network.load_state_dict(load_file(weights))
        except (RuntimeError, SafetensorError) as error:
            raise BundleError(f"{weights} does not hold a {weights.stem} with {CUTS} outputs") from error
        if not member.eval()._head_is_pooled_and_linear():
            raise BundleError(f"{weights.stem} does not end in average pooling and one linear layer")
        return member

    @torch.no_grad()
    def _head_is_pooled_and_linear(self) -> bool:
        """Whether `forward` gives the network's own logits. With any other head it would be wrong unnoticed."""
        noise = torch.randint(256, (1, 224, 224, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
        own = self.backbone.network.forward_head(self.features(noise))
        try:
            return torch.allclose(self(noise)[0], own, rtol=1e-3, atol=1e-3)
        except RuntimeError:
            return False

    def features(self, photographs: Tensor) -> Tensor:
        """Features (batch, channel, y, x) of uint8 photographs (batch, y, x, RGB)."""
        # TensorRT accepts uint8 only as an input that is cast at once.
        normalised = (photographs.float().permute(0, 3, 1, 2) - self.mean) / self.deviation
        return cast(Tensor, self.backbone(normalised))

    def forward(self, photographs: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (batch, 4) and the Grad-CAM of the referral logit (batch, y, x).

        Through average pooling and a linear head, the gradient with respect to a feature is the
        head's weight for its channel over the map's area. Weighting the features therefore gives
        Grad-CAM, and its mean gives the logit. Leaving the area out keeps the map in logit units.
        """
        head = self.backbone.network.get_classifier()
        evidence = nn.functional.conv2d(self.features(photographs), head.weight[:, :, None, None])
        return evidence.mean(dim=(2, 3)) + head.bias, evidence[:, REFERRAL_CUT].relu()


class Ensemble(nn.Module):
    """The mean of its members' logits and maps."""

    def __init__(self, members: Sequence[OrdinalMember]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, photographs: Tensor) -> tuple[Tensor, Tensor]:
        logits, maps = zip(*(member(photographs) for member in self.members), strict=True)
        return torch.stack(logits).mean(dim=0), torch.stack(maps).mean(dim=0)
