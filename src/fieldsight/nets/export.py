"""A frozen backbone as an ONNX graph from uint8 images to pooled features."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fieldsight.errors import FieldsightError
from fieldsight.nets.catalogue import MAX_CHANNELS
from fieldsight.nets.weights import pretrained, untrained

OPSET = 18
ACTIVATIONS = (nn.ReLU, nn.ReLU6, nn.Hardswish, nn.SiLU, nn.GELU, nn.LeakyReLU)
FINEST_STRIDE = 8  # pooling finer maps costs time and added nothing in the folds


class Pooled(nn.Module):
    """The mean and the maximum of a network's activations, channel by channel.

    The wide activations inside blocks say more than the narrow ones between them: two points of
    macro recall in the TrashNet folds. The maximum lets a small defect count.
    """

    def __init__(self, network: Any, size: int, layers: int | None, channels: int = MAX_CHANNELS) -> None:
        super().__init__()
        self.network = network
        mean, deviation = (
            torch.tensor(network.pretrained_cfg[key]).view(1, 3, 1, 1) for key in ("mean", "std")
        )
        self.centre, self.scale = 255 * mean, 1 / (255 * deviation)
        stem = next(module for module in network.modules() if hasattr(module, "weight"))
        self.scaled_in_stem = type(stem) is nn.Conv2d and stem.weight.shape[1] == 3
        if self.scaled_in_stem:  # saves a pass over the pixels
            stem.weight.data *= self.scale
        self._maps: list[Tensor] = []
        for module in network.modules():
            if is_activation(module):
                module.register_forward_hook(lambda _, __, output: self._maps.append(output))
        maps = self._activations(torch.zeros(1, size, size, 3, dtype=torch.uint8))[:layers]
        finest = math.ceil(size / FINEST_STRIDE) ** 2 + 16  # a transformer adds a few tokens
        usable = [place for place, values in enumerate(maps) if 1 < values[0, 0].numel() <= finest]
        step = math.ceil(sum(maps[place].shape[1] for place in usable) / channels)
        self.taps = {place: list(maps[place].shape[2:]) for place in usable[:: -max(step, 1)][::-1]}

    def forward(self, image: Tensor) -> Tensor:
        maps = self._activations(image)
        means = [functional.adaptive_avg_pool2d(maps[place], 1) for place in self.taps]
        # Neighbouring layers peak in the same places, so every other one is enough.
        peaks = [
            functional.max_pool2d(maps[place], extent) for place, extent in list(self.taps.items())[::-2]
        ]
        return torch.cat([*means, *peaks], dim=1).flatten(1)

    def _activations(self, image: Tensor) -> list[Tensor]:
        """Each as (batch, channels, height, width), whatever layout the network uses."""
        self._maps.clear()
        centred = image.permute(0, 3, 1, 2).float() - self.centre
        self.network.forward_features(centred if self.scaled_in_stem else centred * self.scale)
        return [_channels_first(values) for values in self._maps if values.ndim > 2]


def is_activation(module: nn.Module) -> bool:
    return isinstance(module, ACTIVATIONS) or type(module).__name__.startswith("GELU")


def _channels_first(values: Tensor) -> Tensor:
    if values.ndim == 3:
        return values.transpose(1, 2).unsqueeze(3)
    return values if values.shape[2] == values.shape[3] else values.permute(0, 3, 1, 2)


def export_pooled(name: str, size: int, layers: int | None, channels: int = MAX_CHANNELS) -> bytes:
    return pooled_graph(pretrained(name, size), size, layers, channels)


def pooled_graph(network: Any, size: int, layers: int | None, channels: int) -> bytes:
    """This changes the network, which is of no further use."""
    with refusing(network.pretrained_cfg["architecture"], size), torch.no_grad():
        example = torch.zeros(2, size, size, 3, dtype=torch.uint8)
        return traced(Pooled(network, size, layers, channels), example, ["image"], ["features"])


def export_untrained(name: str, size: int | None) -> tuple[bytes, int]:
    """A whole timm network with random weights, from float planes to logits, and its parameter count."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network, size = untrained(name, size)
    with refusing(name, size):
        example = torch.zeros(1, network.pretrained_cfg["input_size"][0], size, size)
        return traced(network, example, ["image"], ["logits"]), sum(p.numel() for p in network.parameters())


@contextmanager
def refusing(name: str, size: int) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, AssertionError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise FieldsightError(
            f"{name} cannot be exported at {size} px: {reason} Try another network."
        ) from error


def traced(
    module: nn.Module,
    example: Tensor | tuple[Tensor, ...],
    input_names: Sequence[str],
    output_names: Sequence[str],
) -> bytes:
    """The module, put in evaluation mode, as an ONNX graph whose first axis everywhere is `batch`."""
    graph: Any = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        # The tracing exporter takes half a second, and needs no further package.
        torch.onnx.export(
            module.eval(),
            example if isinstance(example, tuple) else (example,),
            graph,
            dynamo=False,
            opset_version=OPSET,
            input_names=input_names,
            output_names=output_names,
            dynamic_axes={name: {0: "batch"} for name in (*input_names, *output_names)},
        )
    return bytes(graph.getvalue())
