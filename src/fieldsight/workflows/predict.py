import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

from fieldsight.errors import FieldsightError, UnreadableImageError, check_keywords
from fieldsight.findings import Finding
from fieldsight.images.decode import read_file
from fieldsight.images.formats import MAX_MEGAPIXELS, image_files
from fieldsight.images.survey import content_hash
from fieldsight.predictions.decisions import Predictions
from fieldsight.progress import tracked
from fieldsight.project.following import Follower
from fieldsight.project.log import DecisionLog, Keeping, checked_metadata, entries_for
from fieldsight.project.models import DEFAULT_PROJECT, model_folder, project_of_model
from fieldsight.runtime.model import Batch, Model, load
from fieldsight.storage import StrPath, absolute, output_file, printable
from fieldsight.tables.formats import KINDS
from fieldsight.tables.write import write_table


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


def predict(
    *paths: StrPath | Iterable[StrPath],
    project: StrPath = DEFAULT_PROJECT,
    model: StrPath | None = None,
    output: StrPath | None = None,
    max_megapixels: float = MAX_MEGAPIXELS,
    **options: Unpack[FieldOptions],
) -> Predictions:
    """One decision for each image in these files and folders.

    `load(folder).stream` and `start_predicting` hold none of them in memory.
    """
    target = None if output is None else output_file(output, list(KINDS), "-o")
    given = [path for entry in paths for path in ([entry] if isinstance(entry, str | os.PathLike) else entry)]
    loaded, batches = start_predicting(given, project, model, max_megapixels, **options)
    predictions = Predictions.joined(loaded.classes, list(batches) or [loaded.predict([])])
    if target:
        write_table(target, predictions.columns, predictions)
    return predictions


def start_predicting(
    paths: Iterable[StrPath],
    project: StrPath,
    model: StrPath | None,
    max_megapixels: float,
    **options: Unpack[FieldOptions],
) -> tuple[Model, Iterator[Predictions]]:
    """Check the inputs, and return decisions that are made as they are asked for."""
    given = [os.fspath(path) for path in paths]
    _check(given, options)
    files = iter(()) if options.get("follow") and given else files_in(given)
    limits: Any = {name: value for name in ("sample", "disk_cap") if (value := options.get(name)) is not None}
    keeping = Keeping(**limits, seed=options.get("seed", 0))
    metadata = checked_metadata(options.get("metadata") or {})
    folder, heatmaps = model_folder(project, model, for_the_field=True), options.get("heatmaps")
    run = _Run(load(folder), max_megapixels, None if heatmaps is None else Path(heatmaps), metadata)

    def batches() -> Iterator[Predictions]:
        logging = options.get("log")
        with (
            closing(DecisionLog(project_of_model(project, folder), keeping))
            if logging
            else nullcontext() as log
        ):
            if options.get("follow"):
                stop = options.get("stop") or threading.Event()
                yield from run.following(given, log, stop, options.get("until_idle"))
            else:
                for batch, contents in run.scored(tracked(files, "Predicting"), read_first=bool(log)):
                    yield run.finished(batch, contents, log)

    return run.model, batches()


def files_in(paths: Iterable[StrPath]) -> Iterator[str]:
    """The images in these files and folders. That there is one is checked at once."""
    given = [os.fspath(path) for path in paths]
    for path in given:
        if not os.path.lexists(path):
            raise FieldsightError(f"There is no file or folder {path}. Check the path.")
    if next(_files(given), None) is None:
        raise FieldsightError(
            f"There are no images in {', '.join(given) or 'an empty list of paths'}. Check the path."
        )
    return _files(given)


def _files(paths: list[str]) -> Iterator[str]:
    for path in paths:
        yield from image_files(path) if Path(path).is_dir() else [path]


def _check(paths: list[str], options: FieldOptions) -> None:
    check_keywords(options, FieldOptions)
    for name, needed in (
        ("metadata", "log"),
        ("sample", "log"),
        ("disk_cap", "log"),
        ("until_idle", "follow"),
    ):
        if options.get(name) not in (None, {}) and not options.get(needed):
            raise FieldsightError(f"--{name.replace('_', '-')} has no effect without --{needed}. Add that.")
    heatmaps = options.get("heatmaps")
    maps = None if heatmaps is None else Path(heatmaps).resolve()
    for path in map(Path, paths):
        if options.get("follow") and not path.is_dir():
            raise FieldsightError(f"--follow takes folders, and {path} is not one. Check the path.")
        # Overlays among the images would be taken for images, and could replace one.
        if maps and (maps.is_relative_to(path.resolve()) if path.is_dir() else maps == path.parent.resolve()):
            raise FieldsightError(f"--heatmaps {heatmaps} lies among the images. Choose a folder of its own.")


@dataclass
class _Run:
    model: Model
    max_megapixels: float
    heatmaps: Path | None
    metadata: Mapping[str, str]
    told: set[str] = field(default_factory=set)

    def scored(self, files: Iterable[str], *, read_first: bool) -> Iterator[tuple[Batch, list[bytes]]]:
        """With `read_first`, each batch comes with the very bytes that were decided on."""
        maps = self.heatmaps is not None
        if not read_first:
            yield from ((batch, []) for batch in self.model.run(files, self.max_megapixels, maps=maps))
            return
        paths: deque[str] = deque()

        def contents() -> Iterator[bytes | str]:
            for path in files:
                paths.append(path)
                yield _content(path) or path  # the model says why a file cannot be read

        for batch in self.model.run(contents(), self.max_megapixels, maps=maps):
            read = [source if isinstance(source, bytes) else b"" for source in batch.sources]
            yield replace(batch, sources=[paths.popleft() for _ in read]), read

    def finished(self, batch: Batch, contents: list[bytes], log: DecisionLog | None) -> Predictions:
        """The decisions, given out only once they are logged."""
        decisions = self.model.decide(batch)
        if log:
            files = [_logged_name(str(source)) for source in batch.sources]
            log.append(entries_for(batch, decisions, contents, [self.metadata] * len(files), files))
            if log.picture_problem and log.picture_problem not in self.told:
                self.told.add(log.picture_problem)
                decisions.findings.append(Finding("pictures_not_kept", log.picture_problem))
        if self.heatmaps:
            from fieldsight.report.heatmaps import write_heatmaps

            write_heatmaps(self.model, batch, self.heatmaps)
        return decisions

    def following(
        self, folders: list[str], log: DecisionLog | None, stop: threading.Event, until_idle: float | None
    ) -> Iterator[Predictions]:
        follower = Follower(folders)
        # After a restart, the log says which files are done.
        done = log.hashes_by_file(set(map(_logged_name, _files(folders)))) if log else {}

        def is_new(path: str) -> bool:
            logged = done.pop(_logged_name(path), None)
            return logged is None or logged != content_hash(_content(path))

        for ready in follower.rounds(stop.is_set, until_idle):
            for batch, contents in self.scored(filter(is_new, ready), read_first=True):
                final = [
                    place
                    for place, path in enumerate(batch.sources)
                    if follower.is_final(str(path), readable=place not in batch.problems)
                ]
                if final:
                    yield self.finished(_only(batch, final), [contents[place] for place in final], log)
                if stop.is_set():
                    return


def _content(path: str) -> bytes:
    with suppress(UnreadableImageError):
        return read_file(path)
    return b""


def _logged_name(path: str) -> str:
    return printable(absolute(path))


def _only(batch: Batch, places: list[int]) -> Batch:
    return replace(
        batch,
        sources=[batch.sources[place] for place in places],
        inputs=[batch.inputs[place] for place in places],
        outputs={name: values[places] for name, values in batch.outputs.items()},
    )
