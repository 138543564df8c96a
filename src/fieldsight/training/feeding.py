"""Batches for the loop, with the frozen trunk's outputs kept on disk so that memory stays flat."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fieldsight.parallel import batched, map_ordered
from fieldsight.training.examples import Examples
from fieldsight.training.tunable import PATCH_STRIDE, Tunable

MOST_CACHED_BYTES = 2 * 2**30
FEW = 4

Copy = tuple[int, int]  # a row, and the number of its copy


class Feeder:
    def __init__(self, examples: Examples, network: Tunable, folder: Path | None) -> None:
        self._examples, self._network = examples, network
        self._device = network.centre.device
        # Nameless, so that it goes however the process ends.
        self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        self._places: dict[Copy, int] = {}
        self._record = np.dtype([])

    def close(self) -> None:
        self._file.close()

    def fresh(self, copies: Sequence[Copy]) -> tuple[Tensor, Tensor]:
        """The trunk's outputs as it is now, and each patch's mark as `mask_loss` takes it."""
        images, masks = zip(*map_ordered(lambda copy: self._examples.copy(*copy), copies), strict=True)
        unknown = np.full(images[0].shape[:2], -1)
        marks = torch.from_numpy(np.array([unknown if mask is None else mask for mask in masks], np.float32))
        marks = functional.max_pool2d(marks, PATCH_STRIDE, ceil_mode=True)
        return self._network.through_trunk(torch.from_numpy(np.array(images)).to(self._device)), marks.to(
            self._device
        )

    def cached(self, copies: Sequence[Copy]) -> tuple[Tensor, Tensor]:
        """The same for a trunk that has never been trained, in half precision from either source."""
        found = {}
        if missing := [copy for copy in dict.fromkeys(copies) if copy not in self._places]:
            # The first layers' outputs are large, so a CPU takes a few images at a time.
            at_once = FEW if self._device.type == "cpu" else len(missing)
            with torch.no_grad():
                features, marks = map(
                    torch.cat, zip(*map(self.fresh, batched(missing, at_once)), strict=True)
                )
            cells = features.permute(0, 2, 3, 1).half().cpu().numpy()
            self._record = np.dtype(
                [("features", np.float16, cells.shape[1:]), ("marks", np.int8, tuple(marks.shape[1:]))]
            )
            records = np.empty(len(missing), self._record)
            records["features"], records["marks"] = cells, marks.cpu().numpy()
            found = {copy: record.tobytes() for copy, record in zip(missing, records, strict=True)}
            self._keep(found)
        records = np.frombuffer(
            b"".join(found.get(copy) or self._read(copy) for copy in copies), self._record
        )
        features, marks = (
            torch.from_numpy(records[name].copy()).to(self._device) for name in ("features", "marks")
        )
        return features.float().permute(0, 3, 1, 2), marks

    def _keep(self, records: dict[Copy, bytes]) -> None:
        with suppress(OSError):  # a full disk costs only time
            for copy, record in records.items():
                place = self._file.seek(len(self._places) * len(record))
                if place < MOST_CACHED_BYTES and self._file.write(record) == len(record):
                    self._places[copy] = place

    def _read(self, copy: Copy) -> bytes:
        self._file.seek(self._places[copy])
        return self._file.read(self._record.itemsize)
