"""Training a scaled-down network to give what the whole one gives, stage by stage. It reads no label."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fieldsight.arrays import Pixels
from fieldsight.errors import FieldsightError
from fieldsight.nets import family
from fieldsight.nets.catalogue import Backbone
from fieldsight.nets.export import pooled_graph
from fieldsight.nets.weights import pretrained
from fieldsight.parallel import usable_cores
from fieldsight.progress import tracked

BATCH, STEPS = 8, 120
RATE = 0.008  # Adam's largest step, as a share of each layer's weights; 0.08 undid the inherited ones
MOMENT_IMAGES = 128


@contextmanager
def _on_half_the_cores() -> Iterator[None]:
    """Batches this small gain little from a core's second thread, and stall for minutes if it is busy."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, min(threads, usable_cores() // 2)))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_on_half_the_cores()
def export_scaled(backbone: Backbone, images: Sequence[Pixels], seed: int, *, trained: bool = True) -> bytes:
    """From training images at the backbone's size. Unless it is `trained`, it is only fit to be timed."""
    teacher: Any = pretrained(backbone.name, backbone.size)
    if backbone.layers:
        family.cut_after(teacher, backbone.layers)
    if not family.can_be_narrowed(teacher):
        raise FieldsightError(
            f"{backbone.name} has no blocks that can be pruned. MobileNets, EfficientNets, ResNets and plain "
            "transformers have: choose one with --backbone."
        )
    rng, student = np.random.default_rng(seed), copy.deepcopy(teacher)
    family.make_shallower(student, backbone.depth)
    if backbone.width < 1:
        batches = [_batch(teacher, images, rng) for _ in range(MOMENT_IMAGES // BATCH if trained else 1)]
        family.make_narrower(student, backbone.width, batches)
    if trained:
        student = distilled(student, teacher, images, rng)
    return pooled_graph(student, backbone.size, None, backbone.channels)


def distilled(student: Any, teacher: Any, images: Sequence[Pixels], rng: np.random.Generator) -> Any:
    """Batch normalisation stays frozen: on this data its statistics would move it away from the teacher."""
    start = copy.deepcopy(student)
    for network in (student, teacher):
        network.to(memory_format=torch.channels_last)
    layers = [weights for weights in student.parameters() if weights.ndim > 1]
    rates = [RATE * float(weights.detach().abs().mean()) for weights in layers]
    groups = [{"params": [weights], "lr": rate} for weights, rate in zip(layers, rates, strict=True)]
    groups.append({"params": [shift for shift in student.parameters() if shift.ndim == 1], "lr": RATE / 10})
    optimiser = torch.optim.Adam(groups, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / 10, 1 - step / STEPS)
    )
    for _ in tracked(range(STEPS), "Training the smaller network", STEPS):
        optimiser.zero_grad()
        _loss(student, teacher, _batch(teacher, images, rng)).backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        schedule.step()
    check = _batch(teacher, images, rng)
    with torch.no_grad():
        before, after = (float(_loss(network, teacher, check)) for network in (start, student))
    return (
        student.to(memory_format=torch.contiguous_format)
        if math.isfinite(after) and after < before
        else start
    )


def _loss(student: Any, teacher: Any, batch: Tensor) -> Tensor:
    with torch.no_grad():
        targets = _stage_outputs(teacher, batch)
    errors = []
    for found, target in zip(_stage_outputs(student, batch), targets, strict=True):
        variances = target.var(dim=0)
        errors.append(((found - target).square().mean(dim=0) / _by_channel(variances)).mean())
    return torch.stack(errors).mean()


def _by_channel(variances: Tensor) -> Tensor:
    """From (channels, height, width), or a transformer's (tokens, channels)."""
    channels = variances.mean(dim=(1, 2), keepdim=True) if variances.ndim == 3 else variances.mean(dim=0)
    return channels + 0.1 * channels.median() + 1e-8


def _stage_outputs(network: Any, batch: Tensor) -> list[Tensor]:
    outputs: list[Tensor] = []
    hooks = [
        stage.register_forward_hook(lambda _, __, out: outputs.append(out))
        for stage in family.stages(network)
    ]
    network.forward_features(batch)
    for hook in hooks:
        hook.remove()
    return outputs


def _batch(network: Any, images: Sequence[Pixels], rng: np.random.Generator) -> Tensor:
    """Shifted and turned at random, so that no training image is learned by heart and folds stay fair."""
    chosen = []
    for place in rng.integers(len(images), size=BATCH):
        shift = rng.integers(-len(images[place]) // 4, len(images[place]) // 4, 2)
        moved = np.roll(images[place], tuple(shift), axis=(0, 1))
        chosen.append(np.rot90(moved[:: rng.choice([1, -1])], int(rng.integers(4))))
    mean, deviation = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    return ((torch.from_numpy(np.stack(chosen)) / 255 - mean) / deviation).permute(0, 3, 1, 2)
