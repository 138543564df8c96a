"""How much slower another device is than this machine, from what `profile --json` wrote there."""

import json
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import PositiveFloat, TypeAdapter

from fieldsight.errors import FieldsightError
from fieldsight.parallel import usable_cores
from fieldsight.paths import StrPath
from fieldsight.runtime.session import MOST_THREADS
from fieldsight.workflows.profile import profile

MOST_BYTES = 2**25


@dataclass(frozen=True)
class _Row:
    __pydantic_config__ = {"allow_inf_nan": False}  # noqa: RUF012

    runtime: str
    precision: str
    median_ms: PositiveFloat


@dataclass(frozen=True)
class _Profile:
    name: str
    macs: int
    measured: list[_Row]
    size: int | None = None


def slowdown(files: Sequence[StrPath], project: StrPath) -> dict[str, float]:
    """By precision. The same network is timed here, and the device is taken at its best number of threads."""
    ratios = defaultdict(list)
    for file in files:
        there = _read(Path(file))
        try:
            here = profile(
                there.name,
                size=there.size,
                runtime="onnxruntime",
                threads=min(usable_cores(), MOST_THREADS),
                project=project,
            )
        except FieldsightError as error:
            raise FieldsightError(f"--timings {file}: its network must be timed here too. {error}") from error
        if here.macs != there.macs:
            raise FieldsightError(
                f"--timings {file}: {there.name} is another network here. Profile it on the device again."
            )
        own = [row for row in there.measured if row.runtime == "onnxruntime"] or there.measured
        for timing in here.measured:
            if times := [row.median_ms for row in own if row.precision == timing.precision]:
                ratios[timing.precision].append(min(times) / timing.median_ms)
    if files and not ratios:
        raise FieldsightError(
            "--timings: nothing was measured in fp32 or int8. Run profile without --seconds 0."
        )
    return {precision: statistics.geometric_mean(found) for precision, found in ratios.items()}


def _read(file: Path) -> _Profile:
    try:
        if not file.is_file() or file.stat().st_size > MOST_BYTES:
            raise ValueError
        return TypeAdapter(_Profile).validate_python(json.loads(file.read_bytes()))
    except (ValueError, RecursionError) as error:
        raise FieldsightError(
            f"--timings {file} is not a profile. On the device, run: fieldsight profile --json > FILE"
        ) from error
