import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any, TypedDict, Unpack

from fieldsight.cluster import spreading
from fieldsight.errors import FieldsightError, check_keywords
from fieldsight.images.formats import MAX_MEGAPIXELS, files_in
from fieldsight.paths import StrPath, flattened
from fieldsight.predictions.decisions import Predictions
from fieldsight.project.log import DecisionLog, Keeping, checked_metadata
from fieldsight.project.models import DEFAULT_PROJECT, model_folder, project_of_model
from fieldsight.runtime.model import Model, load
from fieldsight.storage import on_this_machine, output_file
from fieldsight.tables.formats import KINDS
from fieldsight.tables.write import write_table
from fieldsight.workflows.deciding import Decider, Run


class FieldOptions(TypedDict, total=False):
    heatmaps: StrPath | None  # a folder for one overlay per image
    log: bool  # store each decision in the project, as the server does
    metadata: Mapping[str, str] | None  # logged with every image, such as {"camera": "left"}
    sample: float | None
    disk_cap: float | None
    follow: bool  # go on with the files that appear in the folders
    until_idle: float | None  # stop following after this many seconds with nothing new
    stop: threading.Event | None  # or when this is set
    seed: int


@spreading
def predict(
    *paths: StrPath | Iterable[StrPath],
    project: StrPath = DEFAULT_PROJECT,
    model: StrPath | None = None,
    output: StrPath | None = None,
    max_megapixels: float = MAX_MEGAPIXELS,
    ray: str | None = None,
    **options: Unpack[FieldOptions],
) -> Predictions:
    """One decision for each image in these files and folders. A run that was stopped goes on where it was.

    `load(folder).stream` holds none of the decisions in memory.
    """
    target = None if output is None else output_file(output, list(KINDS), "-o")
    loaded, batches = start_predicting(flattened(paths), project, model, max_megapixels, **options)
    predictions = Predictions.joined(loaded.classes, list(batches) or [loaded.predict([])])
    if target:
        write_table(target, predictions.columns, predictions)
    return predictions


def start_predicting(
    paths: list[str],
    project: StrPath,
    model: StrPath | None,
    max_megapixels: float,
    **options: Unpack[FieldOptions],
) -> tuple[Model, Iterator[Predictions]]:
    """Check the inputs, and return decisions that are made as they are asked for."""
    heatmaps = on_this_machine(given, "--heatmaps") if (given := options.get("heatmaps")) else None
    _check(paths, heatmaps, options)
    files = iter(()) if options.get("follow") and paths else files_in(paths)
    limits: Any = {name: value for name in ("sample", "disk_cap") if (value := options.get(name)) is not None}
    keeping, logged = Keeping(**limits, seed=options.get("seed", 0)), bool(options.get("log"))
    metadata = checked_metadata(options.get("metadata") or {})
    folder = model_folder(project, model, for_the_field=True)
    decider = Decider(load(folder), max_megapixels, heatmaps is not None, metadata if logged else None)

    def batches() -> Iterator[Predictions]:
        home = project_of_model(project, folder)
        with closing(DecisionLog(home, keeping)) if logged else nullcontext() as log:
            run = Run(decider, heatmaps, log)
            if options.get("follow"):
                stop = options.get("stop") or threading.Event()
                yield from run.following(paths, stop, options.get("until_idle"))
            else:
                yield from run.once(files, job=(Path.cwd(), paths, home))

    return decider.model, batches()


def _check(paths: list[str], heatmaps: Path | None, options: FieldOptions) -> None:
    check_keywords(options, FieldOptions)
    needs = {"metadata": "log", "sample": "log", "disk_cap": "log", "until_idle": "follow"}
    for name, needed in needs.items():
        if options.get(name) not in (None, {}) and not options.get(needed):
            raise FieldsightError(f"--{name.replace('_', '-')} has no effect without --{needed}. Add that.")
    maps = heatmaps and heatmaps.resolve()
    for given in paths:
        path = Path(given)
        if options.get("follow") and not path.is_dir():
            raise FieldsightError(f"--follow takes folders on this machine, and {given} is not one.")
        # Overlays among the images would be taken for images, and could replace one.
        if maps and (maps.is_relative_to(path.resolve()) if path.is_dir() else maps == path.parent.resolve()):
            raise FieldsightError(f"--heatmaps {heatmaps} lies among the images. Choose a folder of its own.")
