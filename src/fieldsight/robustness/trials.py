"""Running a model on each image, clean and under each condition."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fieldsight.arrays import Floats, Pixels
from fieldsight.dataset.dataset import Dataset
from fieldsight.errors import FieldsightError
from fieldsight.images.corruptions import Condition
from fieldsight.images.decode import Picture
from fieldsight.images.files import map_files
from fieldsight.images.preprocess import Preprocess, resize
from fieldsight.images.survey import pixels_and_hash
from fieldsight.parallel import batched
from fieldsight.paths import StrPath
from fieldsight.progress import tracked
from fieldsight.runtime.model import Model

SIZE_RANGE = (32, 2048)
KEPT = ("logits", "score", "novelty")  # maps and embeddings would fill memory


@dataclass(frozen=True)
class Trials:
    preprocess: Preprocess  # to the size at which images are corrupted
    conditions: Sequence[Condition]
    seed: int
    max_megapixels: float

    def pictures(self, path: StrPath) -> Iterator[Pixels]:
        """The clean image, and then each condition. They depend on its hash, not on what else is run."""
        clean, content = pixels_and_hash(path, self.preprocess, self.max_megapixels)
        yield clean
        for condition in self.conditions:
            # All severities share their draws, so that a worse one is more of the same.
            rng = np.random.default_rng([self.seed, int(content, 16), *condition.name.encode()])
            yield condition.on_camera(clean, rng)

    def run(self, model: Model, images: Dataset) -> list[dict[str, Floats]]:
        """The graph's outputs for all images: clean, and then under each condition."""
        size = model.card.preprocess.width, model.card.preprocess.height

        def run_one(files: list[StrPath]) -> dict[str, Floats]:
            inputs = (Picture(resize(pixels, *size), size) for pixels in self.pictures(*files))
            batches = (
                model.infer(files * len(some), some).outputs for some in batched(inputs, model.batch_size)
            )
            kept = [{name: outputs[name] for name in KEPT if name in outputs} for outputs in batches]
            return {name: np.concatenate([outputs[name] for outputs in kept]) for name in kept[0]}

        done = list(
            tracked(map_files(run_one, batched(images["path"], 1)), "Corrupting and scoring", len(images))
        )
        stacked = {name: np.stack([outputs[name] for outputs in done], axis=1) for name in done[0]}
        return [
            {name: values[at] for name, values in stacked.items()} for at in range(1 + len(self.conditions))
        ]


def at_size(preprocess: Preprocess, size: int | None) -> Preprocess:
    """The model's own preprocessing, with this many pixels on the longer side."""
    if size is None:
        return preprocess
    if not SIZE_RANGE[0] <= size <= SIZE_RANGE[1]:
        raise FieldsightError(f"--size takes {SIZE_RANGE[0]} to {SIZE_RANGE[1]:,} pixels, not {size}.")
    scale = size / max(preprocess.width, preprocess.height)
    return replace(
        preprocess,
        width=max(1, round(scale * preprocess.width)),
        height=max(1, round(scale * preprocess.height)),
    )
