"""Shallower and narrower relatives of a pretrained network, which inherit its weights.

With the resolution these are the three axes of compound scaling (Tan and Le, 2019). Width is that of the
expansion inside each block, where an inverted residual does its work; its linear bottleneck stays whole.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any

import numpy as np
import torch
import torch_pruning
from scipy.linalg import lapack
from torch import Tensor, nn

from fieldsight.nets.export import is_activation

# timm's blocks that a stage repeats, each with the layers that alone read its inner channels.
BLOCKS = {
    "DepthwiseSeparableConv": (),
    "InvertedResidual": ("conv_pwl",),
    "UniversalInvertedResidual": ("pw_proj.conv",),
    "EdgeResidual": ("conv_pwl",),
    "BasicBlock": ("conv2",),
    "Bottleneck": ("conv2", "conv3"),
    "Block": ("mlp.fc2",),
}
CHANNEL_STEP = 16  # runtimes pad channels to their vector width, so fewer than this saves no time
FEWEST_CHANNELS = 32  # halving MobileNetV4's layers of this size cost six points in TrashNet's folds


def stages(network: nn.Module) -> list[nn.Sequential]:
    return [
        module
        for module in network.modules()
        if isinstance(module, nn.Sequential)
        and len(module)
        and all(type(b).__name__ in BLOCKS for b in module)
    ]


def cut_after(network: Any, layers: int) -> None:
    """Drop a MobileNet's blocks that come after its first activations."""
    used = set([module for module in network.modules() if is_activation(module)][:layers])
    network.blocks = nn.Sequential(
        *(
            nn.Sequential(*(block for block in stage if used.intersection(block.modules())))
            for stage in network.blocks
        )
    )


def make_shallower(network: nn.Module, depth: float) -> None:
    """A stage's first block changes the shape, and the later ones only refine, so those can go."""
    for stage in stages(network):
        del stage[math.ceil(depth * len(stage)) :]


def make_narrower(network: Any, width: float, batches: list[Tensor]) -> None:
    """Remove inner channels. Each layer that read them makes up for them from those that stay."""
    readers = list(_readers(network))
    moments = _input_moments(network, readers, batches)
    removed = {layer: _fold_away(layer, moments[layer], width) for layer in readers}
    dependencies = torch_pruning.DependencyGraph().build_dependency(
        network, batches[0][:1], forward_fn=lambda net, images: net.forward_features(images), verbose=False
    )
    for layer, channels in removed.items():
        if channels:
            prune = dependencies.get_pruner_of_module(layer).prune_in_channels
            dependencies.get_pruning_group(layer, prune, channels).prune()


def can_be_narrowed(network: nn.Module) -> bool:
    return any(True for _ in _readers(network))


def _readers(network: nn.Module) -> Iterator[Any]:
    # MobileNetV4 opens with plain convolutions, which take two fifths of its time.
    opening = (block for stage in getattr(network, "blocks", ()) for block in stage.children())
    for plain in takewhile(lambda block: type(block).__name__ == "ConvBnAct", opening):
        if not plain.has_skip:
            yield plain.conv
    for block in (block for stage in stages(network) for block in stage):
        parts = dict(block.named_modules())
        layers = [parts[name] for name in BLOCKS[type(block).__name__] if name in parts]
        # Groups of several channels would no longer divide evenly.
        if all(getattr(part, "groups", 1) in (1, getattr(part, "in_channels", 1)) for part in parts.values()):
            yield from layers


@torch.no_grad()
def _input_moments(network: Any, layers: list[Any], batches: Iterable[Tensor]) -> dict[Any, Tensor]:
    """For each layer, the sum of the outer products of its input's channels, with a last channel of ones."""
    sums: dict[Any, Any] = dict.fromkeys(layers, 0)

    def add(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        values = inputs[0] if isinstance(layer, nn.Linear) else inputs[0].movedim(1, -1)
        rows = nn.functional.pad(values.flatten(0, -2), (0, 1), value=1)
        sums[layer] += (rows.T @ rows).double()

    hooks = [layer.register_forward_pre_hook(add) for layer in layers]
    for batch in batches:
        network.forward_features(batch)
    for hook in hooks:
        hook.remove()
    return sums


@torch.no_grad()
def _fold_away(layer: Any, moments: Tensor, width: float) -> list[int]:
    """Choose the channels to remove, and add their regression on the others to the layer's weights."""
    weights = layer.weight.double().reshape(*layer.weight.shape[:2], -1)
    channels = weights.shape[1]
    count = max(1, round(width * channels / CHANNEL_STEP)) * CHANNEL_STEP
    if count >= channels or channels <= FEWEST_CHANNELS:
        return []
    means = moments[-1, :-1] / moments[-1, -1]
    covariance = moments[:-1, :-1] / moments[-1, -1] - means.outer(means)
    covariance += torch.diag(0.01 * covariance.diag() + 1e-8)  # few images would otherwise be overfitted
    # Pivoting picks, again and again, the channel that adds most to the output beyond those picked.
    strength = weights.square().sum(dim=(0, 2)).sqrt()
    order = lapack.dpstrf((covariance * strength.outer(strength)).numpy())[1].astype(np.int64) - 1
    kept, gone = np.sort(order[:count]), np.sort(order[count:])
    slopes = torch.linalg.solve(covariance[kept][:, kept], covariance[kept][:, gone])
    offset = weights[:, gone].sum(dim=2) @ (means[gone] - means[kept] @ slopes)
    weights[:, kept] += torch.einsum("ogp,kg->okp", weights[:, gone], slopes)
    layer.weight.copy_(weights.reshape(layer.weight.shape))
    layer.bias = nn.Parameter(offset.float() + (0 if layer.bias is None else layer.bias))
    return gone.tolist()
