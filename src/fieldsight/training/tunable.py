"""A pretrained network cut into a trunk and a tail, with a head that lets one small patch decide."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fieldsight.errors import FieldsightError
from fieldsight.nets.weights import pretrained

TRUNK_STRIDE, PATCH_STRIDE = 8, 16
PATCH_WIDTH = 128
STEMS = (
    ("conv_stem", "bn1"),
    ("conv1", "bn1", "act1", "maxpool"),
)  # of timm's mobile networks, and its ResNets


class Tunable(nn.Module):
    def __init__(self, name: str, size: int, classes: int, normal: int | None) -> None:
        super().__init__()
        network: Any = pretrained(name, size)
        stem = next((parts for parts in STEMS if all(hasattr(network, part) for part in parts)), None)
        if stem is None:
            raise FieldsightError(
                f"{name} cannot be fine-tuned here: that takes a MobileNet, an EfficientNet or a ResNet."
            )
        blocks = getattr(network, "blocks", None) or [
            getattr(network, f"layer{number}") for number in range(1, 5)
        ]
        stages = [nn.Sequential(*(getattr(network, part) for part in stem)), *blocks]
        values, strides, widths = torch.zeros(1, 3, 64, 64), [], []
        with torch.no_grad():
            for stage in stages:
                values = stage(values)
                strides.append(64 // values.shape[2])
                widths.append(values.shape[1])
        cut, middle = (sum(stride <= most for stride in strides) for most in (TRUNK_STRIDE, PATCH_STRIDE))
        self.trunk, self.middle, self.last = (
            nn.Sequential(*part) for part in (stages[:cut], stages[cut:middle], stages[middle:])
        )
        self.normal = normal
        self.centre, self.deviation = (
            nn.Buffer(255 * torch.tensor(network.pretrained_cfg[key]).view(1, 3, 1, 1))
            for key in ("mean", "std")
        )
        answer = nn.Linear(2 * widths[-1], classes)
        answer.weight.data *= 0.1
        self.whole = nn.Sequential(nn.BatchNorm1d(2 * widths[-1]), nn.Dropout(0.2), answer)
        self.near, self.far = (
            nn.Conv2d(widths[middle - 1], PATCH_WIDTH, 1),
            nn.Conv2d(widths[-1], PATCH_WIDTH, 1),
        )
        self.patches = nn.Sequential(
            nn.BatchNorm2d(PATCH_WIDTH), nn.ReLU(), nn.Conv2d(PATCH_WIDTH, classes, 1)
        )

    def parts(self) -> dict[str, list[nn.Module]]:
        return {
            "head": [self.whole, self.near, self.far, self.patches],
            "tail": [self.middle, self.last],
            "trunk": [self.trunk],
        }

    def forward(self, image: Tensor) -> Tensor:
        return self.from_trunk(self.through_trunk(image))[0]

    def through_trunk(self, image: Tensor) -> Tensor:
        """From uint8, (batch, height, width, 3)."""
        return self.trunk((image.permute(0, 3, 1, 2).float() - self.centre) / self.deviation)

    def from_trunk(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        """Logits and, where there is a good class, each patch's logits against it."""
        middle = self.middle(features)
        last = self.last(middle)
        logits = self.whole(torch.cat([functional.adaptive_avg_pool2d(last, 1), _peak(last)], 1).flatten(1))
        if self.normal is None:
            return logits, None
        height, width = map(int, middle.shape[2:])
        context = functional.interpolate(self.far(last), scale_factor=2)[:, :, :height, :width]
        patches = self.patches(self.near(middle) + context)
        patches = patches - patches[:, self.normal : self.normal + 1]
        return logits + _peak(patches).flatten(1), patches


def _peak(maps: Tensor) -> Tensor:
    return functional.max_pool2d(maps, [int(side) for side in maps.shape[2:]])
