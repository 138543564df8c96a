"""A frozen backbone that describes each patch of an image, at any size that is a multiple of 32."""

import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fieldsight.errors import FieldsightError
from fieldsight.nets.export import traced
from fieldsight.nets.weights import pretrained

BLOCKS = (
    "InvertedResidual",
    "UniversalInvertedResidual",
    "EdgeResidual",
    "BasicBlock",
    "Bottleneck",
    "ConvNeXtBlock",
)
PLAIN_BLOCK = "ConvBnAct"  # counts at a stride that has no other, as MobileNetV4's first stages do
STRIDES = (8, 16, 32)
MOST_CHANNELS = 1024  # of one stride
TRACED_SIZE = 64


class BlockOutputs(nn.Module):
    """From planes of 0 to 255 to the blocks' outputs at each of STRIDES, all on the middle grid."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        self.centre, self.deviation = (
            255 * torch.tensor(network.pretrained_cfg[key]).view(1, 3, 1, 1) for key in ("mean", "std")
        )
        self._maps: list[Tensor] = []
        blocks = [module for module in network.modules() if type(module).__name__ in (*BLOCKS, PLAIN_BLOCK)]
        for block in blocks:
            block.register_forward_hook(lambda _, __, output: self._maps.append(output))
        maps = (
            self._outputs(torch.zeros(1, 3, TRACED_SIZE, TRACED_SIZE))
            if network.pretrained_cfg.get("fixed_input_size") is not True
            else []
        )
        self.taps: list[list[int]] = []
        for stride in STRIDES:
            places = [place for place, values in enumerate(maps) if values.shape[2] * stride == TRACED_SIZE]
            places = [place for place in places if type(blocks[place]).__name__ in BLOCKS] or places
            while len(places) > 1 and sum(maps[place].shape[1] for place in places) > MOST_CHANNELS:
                del places[-1 if stride == STRIDES[-1] else 0]
            self.taps.append(places)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        maps = self._outputs(pixels)
        fine, middle, coarse = (torch.cat([maps[place] for place in places], 1) for places in self.taps)
        return (
            functional.avg_pool2d(fine, 3, 2, 1, count_include_pad=False),
            middle,
            functional.interpolate(coarse, scale_factor=2, mode="bilinear"),
        )

    def _outputs(self, pixels: Tensor) -> list[Tensor]:
        self._maps.clear()
        self.network.forward_features((pixels - self.centre) / self.deviation)
        return list(self._maps)


def export_blocks(name: str) -> bytes:
    with torch.no_grad():
        module = BlockOutputs(pretrained(name, TRACED_SIZE))
    if not all(module.taps):
        raise FieldsightError(
            f"--backbone {name} cannot describe patches. A detector takes a MobileNet, an EfficientNet, a "
            "ResNet or a ConvNeXt."
        )
    return traced(
        module, torch.zeros(2, 3, TRACED_SIZE, TRACED_SIZE), ["pixels"], ["fine", "middle", "coarse"]
    )


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(export_blocks(sys.argv[1]))
    except FieldsightError as error:
        sys.exit(str(error))
