"""A detector's maps against the masks of labelled images."""

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.dataset.dataset import Dataset
from fieldsight.evaluation.pixels import count_pixels, no_pixels
from fieldsight.findings import Finding, about_images
from fieldsight.images.masks import defect_mask
from fieldsight.images.preprocess import Preprocess
from fieldsight.paths import naming
from fieldsight.runtime.maps import over_frame

# Larger images are compared at this many pixels. A good image has no outline to follow, so it needs fewer.
MASK_PIXELS, GOOD_PIXELS = 1_000_000, 65_536


class Outlines:
    def __init__(self, images: Dataset, defective: Bools, groups: Ints, preprocess: Preprocess) -> None:
        self._masks, self._defective, self._groups, self._preprocess = (
            images["mask"],
            defective,
            groups,
            preprocess,
        )
        unmasked = defective & images.frame["mask"].is_null().to_numpy()
        self.counts = no_pixels(int(groups.max()) + 1) if (defective & ~unmasked).any() else None
        what = "of defects with no mask, left out of the pixel figures"
        self.findings: list[Finding] = (
            about_images("missing_mask", what, images.ids(unmasked)) if self.counts else []
        )

    def add(self, row: int, heat: Floats, size: tuple[int, int]) -> None:
        if self.counts is None or (self._defective[row] and self._masks[row] is None):
            return
        frame = self._preprocess.frame(size)
        pixels = frame[2] * frame[3]
        scale = min(1, ((MASK_PIXELS if self._defective[row] else GOOD_PIXELS) / pixels) ** 0.5)
        width, height = (max(1, round(side * scale)) for side in frame[2:])
        mask = None
        if self._defective[row]:
            with naming(self._masks[row]):
                mask = defect_mask(self._masks[row], size, frame, width, height)
        count_pixels(
            self.counts,
            int(self._groups[row]),
            over_frame(heat, self._preprocess, size, width, height),
            mask,
            pixels / (width * height),
        )
