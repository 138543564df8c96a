import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from fieldsight.errors import FieldsightError
from fieldsight.images.formats import MAX_MEGAPIXELS, image_files
from fieldsight.predictions.decisions import Predictions
from fieldsight.progress import tracked
from fieldsight.project.models import DEFAULT_PROJECT, model_folder
from fieldsight.runtime.model import Model, load
from fieldsight.storage import StrPath, output_file
from fieldsight.tables.formats import KINDS
from fieldsight.tables.write import write_table


def predict(
    *paths: StrPath | Iterable[StrPath],
    project: StrPath = DEFAULT_PROJECT,
    model: StrPath | None = None,
    output: StrPath | None = None,
    max_megapixels: float = MAX_MEGAPIXELS,
) -> Predictions:
    """One decision for each image in these files and folders.

    `load(folder).stream` holds none of them in memory.
    """
    target = None if output is None else output_file(output, list(KINDS), "-o")
    given = [path for entry in paths for path in ([entry] if isinstance(entry, str | os.PathLike) else entry)]
    loaded, batches = start_predicting(given, project, model, max_megapixels)
    predictions = Predictions.joined(loaded.classes, list(batches))
    if target:
        write_table(target, predictions.columns, predictions)
    return predictions


def start_predicting(
    paths: Iterable[StrPath], project: StrPath, model: StrPath | None, max_megapixels: float
) -> tuple[Model, Iterator[Predictions]]:
    """Check the inputs, and return decisions that are made as they are asked for."""
    given = [os.fspath(path) for path in paths]
    for path in given:
        if not os.path.lexists(path):
            raise FieldsightError(f"There is no file or folder {path}. Check the path.")

    def files() -> Iterator[str]:
        for path in given:
            yield from image_files(path) if Path(path).is_dir() else [path]

    if next(files(), None) is None:
        raise FieldsightError(
            f"There are no images in {', '.join(given) or 'an empty list of paths'}. Check the path."
        )
    loaded = load(model_folder(project, model, for_the_field=True))
    return loaded, loaded.stream(tracked(files(), "Predicting"), max_megapixels)
