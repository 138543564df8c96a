import io
import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
from PIL import Image

from fieldsight.dataset.dataset import VALIDATION
from fieldsight.errors import FieldsightError, UnreadableImageError, needing
from fieldsight.exporters.lowering import Unsupported
from fieldsight.exporters.timing import RUNTIMES, Timing, installed_runtimes, timings
from fieldsight.findings import Finding
from fieldsight.graphs import cost
from fieldsight.graphs.inputs import USUAL_SIZE, example_inputs, read_onnx
from fieldsight.graphs.quantise import Quantiser, precision_of
from fieldsight.graphs.tracing import Array, Trace, trace
from fieldsight.images.decode import decode
from fieldsight.images.files import read_file
from fieldsight.images.preprocess import OVERSAMPLING, Preprocess
from fieldsight.methods.device_options import check_positive
from fieldsight.names import Names, names
from fieldsight.parallel import usable_cores
from fieldsight.paths import StrPath, shown
from fieldsight.progress import announce
from fieldsight.project.models import DEFAULT_PROJECT, model_folder
from fieldsight.project.project import Project
from fieldsight.runtime.model import load
from fieldsight.runtime.session import MOST_THREADS, times_ms

Kind = Literal["model", "onnx", "timm"]

SECONDS = 0.5  # for each timing
UTILIZATION = 0.3
LARGEST_SIZE = 1280


@dataclass(frozen=True)
class Profile:
    name: str
    kind: Kind
    size: int | None  # as it was given
    input: tuple[int, ...]
    macs: int
    parameters: int
    megabytes: float
    estimated_ms: float | None  # with --device-gmacs
    layers: list[cost.Layer]
    measured: list[Timing]  # the network alone
    image: str | None  # that the next two were measured on
    decode_ms: float | None
    preprocess_ms: float | None
    findings: list[Finding]


@dataclass(frozen=True)
class Subject:
    name: str
    kind: Kind
    model: onnx.ModelProto
    parameters: int | None = None  # torch's count, from before batch normalisation was folded
    preprocess: Preprocess | None = None
    image: str | None = None


def profile(
    name: StrPath | None = None,
    *,
    size: int | None = None,
    device_gmacs: float | None = None,
    utilization: float | None = None,
    runtime: Names = None,
    precision: str | None = None,
    threads: int | Sequence[int] | None = None,
    seconds: float = SECONDS,
    image: StrPath | None = None,
    project: StrPath = DEFAULT_PROJECT,
    model: StrPath | None = None,
) -> Profile:
    """Count and time a timm network, an ONNX file, or the project's model. With `seconds` 0, only count."""
    counts = (
        [threads]
        if isinstance(threads, int)
        else list(threads or sorted({1, min(usable_cores(), MOST_THREADS)}))
    )
    _check(size, device_gmacs, utilization, names(runtime), precision, counts, seconds)
    subject = _subject(name, size, project, model)
    inputs = example_inputs(subject.model, size)
    traced = _traced(subject, inputs)
    layers, shape = cost.layers(traced), next(iter(inputs.values())).shape
    macs = sum(layer.macs for layer in layers)
    findings = [
        Finding("not_counted", f"The work of the operator {operator} is not in the count.")
        for operator in cost.uncounted(traced)
    ]
    measured: list[Timing] = []
    picture = decode_ms = preprocess_ms = None
    if seconds:
        picture, decode_ms, preprocess_ms = _before_the_network(subject, shape, image, seconds)
        measured, notes = _measure(subject.model, inputs, names(runtime), precision, counts, seconds)
        findings += notes
    return Profile(
        name=subject.name,
        kind=subject.kind,
        size=size,
        input=shape,
        macs=macs,
        parameters=subject.parameters or cost.parameters(traced),
        megabytes=round(subject.model.ByteSize() / 1e6, 2),
        estimated_ms=device_gmacs and cost.estimated_ms(macs, device_gmacs, utilization or UTILIZATION),
        layers=layers,
        measured=measured,
        image=picture,
        decode_ms=decode_ms,
        preprocess_ms=preprocess_ms,
        findings=findings,
    )


def _check(
    size: int | None,
    device_gmacs: float | None,
    utilization: float | None,
    runtimes: Sequence[str],
    precision: str | None,
    threads: Sequence[int],
    seconds: float,
) -> None:
    check_positive("--size", size, LARGEST_SIZE)
    check_positive("--device-gmacs", device_gmacs)
    check_positive("--utilization", utilization, 1)
    check_positive("--seconds", seconds or None, 600)
    for count in threads:
        check_positive("--threads", count, usable_cores())
    if utilization and not device_gmacs:
        raise FieldsightError("--utilization is a share of the device's peak. Give that with --device-gmacs.")
    if precision not in (None, "fp32", "int8"):
        raise FieldsightError(f'--precision takes fp32 or int8, not "{precision}".')
    for runtime in set(runtimes) - set(RUNTIMES):
        raise FieldsightError(f'--runtime takes one of {", ".join(RUNTIMES)}, not "{runtime}".')


def _subject(name: StrPath | None, size: int | None, project: StrPath, model: StrPath | None) -> Subject:
    if name is not None and model is not None:
        raise FieldsightError("Give NAME or --model, not both.")
    if name is not None and Path(name).is_file():
        return Subject(shown(name), "onnx", read_onnx(Path(name)))
    if name is None or Path(name).is_dir() or re.fullmatch(r"m\d+(-\w+)?", str(name)):
        folder = model_folder(project, name or model)
        loaded, store = load(folder), Project.of_model(project, folder)
        paths = store.dataset().part(VALIDATION)["path"] if store.entry(loaded.id) else []
        image = next((path for path in paths if Path(path).is_file()), None)
        return Subject(
            loaded.id, "model", onnx.load_from_string(loaded.graph), None, loaded.card.preprocess, image
        )
    if str(name).endswith(".onnx") or len(Path(name).parts) > 1:
        raise FieldsightError(f"There is no file {name}. Check the path.")
    announce(f"Building {name}")
    with needing("train"):
        from fieldsight.nets.export import export_untrained
    graph, parameters = export_untrained(str(name), size)
    return Subject(str(name), "timm", onnx.load_from_string(graph), parameters)


def _traced(subject: Subject, inputs: dict[str, Array]) -> Trace:
    if not inputs:
        raise FieldsightError(f"{subject.name} takes no input, so there is nothing to measure.")
    try:
        return trace(subject.model, inputs)
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise FieldsightError(
            f"ONNX Runtime cannot run {subject.name}: {str(error).strip()} If its size is open, try --size."
        ) from error


def _measure(
    model: onnx.ModelProto,
    inputs: dict[str, Array],
    runtimes: Sequence[str],
    precision: str | None,
    threads: Sequence[int],
    seconds: float,
) -> tuple[list[Timing], list[Finding]]:
    own, tensors = precision_of(model), list(inputs.values())
    graphs, findings = {own: model.SerializeToString()}, []
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    # Older operator sets have no scale for each channel.
    if (
        own == "fp32"
        and precision != "fp32"
        and opset >= 13
        and len(tensors) == 1
        and tensors[0].shape[:1] == (1,)
    ):
        graphs["int8"] = Quantiser(graphs[own], [tensors[0][0]]).graph(math.inf)
        message = (
            "The int8 rows show speed only. fit --precision int8 also measures accuracy, and may leave "
            "some layers in float."
        )
        findings.append(Finding("int8_for_timing", message))
    if precision is not None and precision not in graphs:
        raise FieldsightError(
            f"--precision {precision}: this graph can be timed in {own} only. Leave the option out."
        )
    measured = []
    for runtime in runtimes or installed_runtimes():
        try:
            if runtime == "litert" and len(tensors) > 1:
                raise Unsupported("The export to LiteRT takes graphs with one input.")
            for each in [precision] if precision else graphs:
                measured += list(timings(graphs[each], tensors, runtime, each, threads, seconds))
        except (Unsupported, RuntimeError) as error:
            if runtimes:
                raise FieldsightError(str(error)) from error
            findings.append(Finding("not_timed", f"Not timed in {runtime}. {error}"))
    return measured, findings


def _before_the_network(
    subject: Subject, shape: tuple[int, ...], image: StrPath | None, seconds: float
) -> tuple[str, float, float]:
    """The image, and the median milliseconds to decode it and to preprocess it."""
    height, width = (shape[1:3] if shape[3] <= 4 else shape[2:]) if len(shape) == 4 else (USUAL_SIZE,) * 2
    preprocess, path = subject.preprocess or Preprocess(width, height), image or subject.image
    least = None if preprocess.region else (OVERSAMPLING * preprocess.width, OVERSAMPLING * preprocess.height)
    try:
        content = _made_up_jpeg(preprocess) if path is None else read_file(path)
        picture = decode(content, least=least)
        steps = (partial(decode, content, least=least), partial(preprocess, picture.pixels))
        decoding, preparing = (round(statistics.median(times_ms(step, seconds / 2)), 3) for step in steps)
    except UnreadableImageError as error:
        raise FieldsightError(f"{path}: {error}. Give another with --image.") from error
    return (
        f"{'a made-up JPEG' if path is None else shown(path)} ({picture.size[0]}x{picture.size[1]})",
        decoding,
        preparing,
    )


def _made_up_jpeg(preprocess: Preprocess) -> bytes:
    x, y, width, height = preprocess.region or (0, 0, 0, 0)
    coarse = Image.fromarray(np.random.default_rng(0).integers(256, size=(60, 80, 3), dtype=np.uint8))
    file = io.BytesIO()
    coarse.resize((max(1280, x + width), max(960, y + height))).save(file, "JPEG", quality=90)
    return file.getvalue()
