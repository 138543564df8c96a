"""Pretrained backbones, and their exported graphs, which are kept once for each user."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from fieldsight.errors import FieldsightError
from fieldsight.progress import announce
from fieldsight.storage import written_whole

EXPORT_VERSION = 1  # raised whenever the same name would give another graph
DEFAULT_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
# Its last five layers added at most half a point of macro recall in the folds of three sets.
LAYERS_USED = {DEFAULT_BACKBONE: 24}


@dataclass(frozen=True)
class Backbone:
    """A timm network that turns an image into the mean and maximum of many layers' activations."""

    name: str = DEFAULT_BACKBONE
    size: int = 208  # the largest that keeps predict above twice its fastest peer; see docs/benchmarks.md

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.]*", self.name, re.ASCII):
            raise FieldsightError(
                f'--backbone takes a timm name, such as {DEFAULT_BACKBONE}, not "{self.name}".'
            )


def user_cache() -> Path:
    return Path(os.environ.get("FIELDSIGHT_CACHE") or platformdirs.user_cache_path("fieldsight"))


def backbone_graph(backbone: Backbone) -> bytes:
    """The ONNX graph, `image` to `features`. Only the first call on a machine needs torch."""

    def export() -> bytes:
        from fieldsight.nets.export import export_pooled

        return export_pooled(backbone.name, backbone.size, LAYERS_USED.get(backbone.name))

    return cached_graph(f"{backbone.name}-{backbone.size}", export)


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


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that installs the extra."""
    try:
        yield
    except ImportError as error:
        raise FieldsightError(
            f"This needs the {extra} extra ({error}). In a checkout of fieldsight, run: "
            f'pip install ".[{extra}]"'
        ) from error
