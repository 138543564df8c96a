"""Refusing options about the device that make no sense, before any work is done."""

import math

from fieldsight.errors import FieldsightError

PRECISIONS = ("auto", "fp32", "int8")
MOST_PRUNED = 0.9


def check_device_options(latency: float | None, precision: str, prune: float | None) -> None:
    check_positive("--latency", latency)
    check_positive("--prune", prune or None, MOST_PRUNED)
    if precision not in PRECISIONS:
        raise FieldsightError(f'--precision takes auto, fp32 or int8, not "{precision}".')


def check_positive(option: str, value: float | None, most: float = math.inf) -> None:
    if value is not None and not (0 < value <= most and math.isfinite(value)):
        limit = f" and up to {most:g}" if math.isfinite(most) else ""
        raise FieldsightError(f"{option} takes a number above 0{limit}, not {value:g}.")
