"""Pretrained backbones, and their exported graphs, which are kept once for each user."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from fieldsight.cache import user_cache
from fieldsight.errors import FieldsightError, needing
from fieldsight.progress import announce
from fieldsight.storage import written_whole

EXPORT_VERSION = 1  # raised whenever the same name would give another graph
DEFAULT_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
# Its last five layers added at most half a point of macro recall in the folds of three sets.
LAYERS_USED = {DEFAULT_BACKBONE: 24}
MAX_CHANNELS = 7000  # that are pooled into features
# At 128 px these scored the same in TrashNet's folds, with two fifths of the features for the head to read.
LEAN_LAYERS_USED, LEAN_CHANNELS = {DEFAULT_BACKBONE: 20}, 2400


@dataclass(frozen=True)
class Entry:
    name: str
    gmacs: float  # of the whole network at 224 px
    sizes: tuple[int, ...] = (64, 96, 112, 128, 144, 160, 176, 192, 208, 224, 256, 320)


# What a search tries, in this order. The weights of each are under Apache-2.0.
CATALOGUE = (
    Entry(DEFAULT_BACKBONE, 0.19),
    Entry("mobilenetv3_large_100.ra_in1k", 0.22),
    Entry("efficientnet_b0.ra_in1k", 0.39),
    Entry("mobilenetv3_small_100.lamb_in1k", 0.06),
    Entry("mobilenetv2_100.ra_in1k", 0.30),
    Entry("vit_small_patch14_dinov2.lvd142m", 6.1, (112, 168, 224)),
    Entry("resnet18.a1_in1k", 1.8),
    Entry("deit_tiny_distilled_patch16_224.fb_in1k", 1.3, (128, 160, 224)),
    Entry("resnet50.a1_in1k", 4.1),
)


@dataclass(frozen=True)
class Backbone:
    """A timm network that turns an image into the mean and maximum of many layers' activations."""

    name: str = DEFAULT_BACKBONE
    size: int = 208  # the largest that keeps predict above twice its fastest peer; see docs/benchmarks.md
    depth: float = 1.0  # the share of each stage's blocks
    width: float = 1.0  # the share of the channels inside each block
    lean: bool = False  # fewer layers are pooled, for a tight budget

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.]*", self.name, re.ASCII):
            raise FieldsightError(
                f'--backbone takes a timm name, such as {DEFAULT_BACKBONE}, not "{self.name}".'
            )

    @property
    def layers(self) -> int | None:
        return (LEAN_LAYERS_USED if self.lean else LAYERS_USED).get(entry_for(self.name).name)

    @property
    def channels(self) -> int:
        return LEAN_CHANNELS if self.lean else MAX_CHANNELS

    @property
    def is_scaled(self) -> bool:
        """Such a network needs training on images before it is of use."""
        return self.depth < 1 or self.width < 1


def entry_for(name: str) -> Entry:
    """Another timm network is tried at the usual sizes."""
    known = (entry for entry in CATALOGUE if name in (entry.name, entry.name.partition(".")[0]))
    return next(known, Entry(name, 1, (96, 128, 160, 192, 224, 256, 320)))


def backbone_graph(backbone: Backbone) -> bytes:
    """The ONNX graph, `image` to `features`. Only the first call on a machine needs torch."""

    def export() -> bytes:
        from fieldsight.nets.export import export_pooled

        return export_pooled(backbone.name, backbone.size, backbone.layers, backbone.channels)

    return cached_graph(f"{entry_for(backbone.name).name}-{backbone.size}{'-lean' * backbone.lean}", export)


def cached_graph(key: str, export: Callable[[], bytes]) -> bytes:
    """The graph kept under `key`, a file name. `export` makes it once, and does its own import of torch."""
    file = user_cache() / "backbones" / f"{key}-{EXPORT_VERSION}.bin"
    if file.is_file():
        stored = file.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    announce("Preparing the backbone, once for this user")
    with needing("train"):
        graph = export()
    # A read-only home costs only this export again.
    with suppress(FieldsightError), written_whole(file) as partial:
        partial.write_bytes(hashlib.sha256(graph).digest() + graph)
    return graph
