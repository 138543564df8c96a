from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from fieldsight.dataset.dataset import VALIDATION
from fieldsight.errors import FieldsightError
from fieldsight.exporters import bundle
from fieldsight.exporters.targets import Target, target_named
from fieldsight.findings import Finding, about_images, counted
from fieldsight.images.formats import MAX_FILE_BYTES, image_files
from fieldsight.paths import StrPath, absolute, file_versions, shown
from fieldsight.progress import announce, tracked
from fieldsight.project.models import DEFAULT_PROJECT, model_folder
from fieldsight.project.project import Project
from fieldsight.runtime.model import Model, load
from fieldsight.storage import on_this_machine, remove, written_whole
from fieldsight.stores import local_copies

LEAST_AGREEMENT = 0.995
MOST_IMAGES = 1000


@dataclass(frozen=True)
class ExportResult:
    model: str
    target: str
    precision: str
    folder: str
    files: list[str]
    checked: bool  # the target's own runtime ran it here, on real images
    images: int  # that were compared
    agreement: float | None  # the share with our class and our action
    largest_difference: float | None  # in a probability, or as a share of a detector's score
    simulated_agreement: float | None  # where ONNX Runtime stood in for TensorRT
    findings: list[Finding]

    @property
    def fell_short(self) -> bool:
        return any(
            share is not None and share < LEAST_AGREEMENT
            for share in (self.agreement, self.simulated_agreement)
        )


@dataclass(frozen=True)
class Comparison:
    images: int
    differing: list[str]
    largest_difference: float

    @property
    def agreement(self) -> float:
        return 1 - len(self.differing) / self.images


def export(
    *,
    to: str = "onnx",
    output: StrPath | None = None,
    images: StrPath | None = None,
    project: StrPath = DEFAULT_PROJECT,
    model: StrPath | None = None,
) -> ExportResult:
    """Write a bundle that runs without fieldsight, and compare its decisions with ours.

    They are compared on the project's validation images, or on those in the folder `images`.
    """
    target, source = target_named(to), model_folder(project, model, for_the_field=True)
    loaded, store = load(source), Project.of_model(project, source)
    folder = absolute(f"{loaded.id}-{to}" if output is None else on_this_machine(output, "-o"))
    _require_free(folder)
    places, limit, lacking = _paths(store, loaded, images), store.settings().max_megapixels, target.lacks()
    with local_copies(places, MAX_FILE_BYTES) as paths, written_whole(folder) as partial:
        partial.mkdir()
        announce(f"Writing the bundle for {target.title}")
        bundle.write_bundle(loaded, target, partial, limit)
        compared = None
        if paths and not lacking:
            compared = _compare(loaded, paths, bundle.decisions(partial, target, paths), limit)
        elif paths and to == "tensorrt":
            compared = _compare(loaded, paths, bundle.simulated_decisions(partial, paths), limit)
        checked = None if lacking else compared
        verdict = {"checked": checked is not None, "agreement": checked and checked.agreement}
        bundle.update_settings(partial, verdict)
        _require_free(folder)
        if folder.exists():  # half of an old export would pass for someone's own files
            remove(folder.rename(partial.with_name(f"{partial.name}-old")))
    return ExportResult(
        model=loaded.id,
        target=to,
        precision=loaded.card.precision,
        folder=shown(folder),
        files=[shown(folder / name) for name in bundle.files_in(folder)],
        checked=checked is not None,
        images=compared.images if compared else 0,
        agreement=checked.agreement if checked else None,
        largest_difference=compared.largest_difference if compared else None,
        simulated_agreement=compared.agreement if compared and lacking else None,
        findings=_findings(target, loaded, compared),
    )


def _require_free(folder: Path) -> None:
    if folder == Path.cwd() or folder.is_symlink():
        raise FieldsightError(f"-o {folder} cannot be replaced whole. Name a new folder inside it.")
    if folder.exists() and not (
        folder.is_dir() and (not any(folder.iterdir()) or bundle.is_untouched_bundle(folder))
    ):
        raise FieldsightError(
            f"-o {shown(folder)} holds something other than an unchanged export, which would be lost. "
            "Name a new folder."
        )


def _paths(project: Project, model: Model, images: StrPath | None) -> list[str]:
    found: Iterable[str] = ()
    if images is not None:
        found = list(islice(image_files(str(images)), MOST_IMAGES))
        if not found:
            raise FieldsightError(f"--images: there are no images in {images}. Check the path.")
    elif project.entry(model.id):
        found = project.dataset().part(VALIDATION)["path"]
    version = file_versions()
    usable = [path for path in found if version(path) and not {"\r", "\n"} & set(path)]
    return usable[:: 1 + (len(usable) - 1) // MOST_IMAGES] if usable else []


def _compare(
    model: Model, paths: Sequence[str], theirs: list[dict[str, Any]], max_megapixels: float
) -> Comparison | None:
    """Images that neither can read prove nothing, and do not count."""
    ours = model.predict(tracked(paths, "Predicting", len(paths)), max_megapixels=max_megapixels)
    pairs = [
        (a, b)
        for a, b in zip(ours, theirs, strict=True)
        if a["predicted"] is not None or b["predicted"] is not None
    ]
    if not pairs:
        return None
    differences = [
        abs(a[name] - b[name]) / (max(abs(a[name]), 1e-6) if name == "score" else 1)
        for a, b in pairs
        for name in b
        if (name == "score" or name.startswith("prob.")) and a.get(name) is not None
    ]
    differing = [
        shown(b["path"]) for a, b in pairs if (a["predicted"], a["action"]) != (b["predicted"], b["action"])
    ]
    return Comparison(len(pairs), differing, max(differences, default=0.0))


def _findings(target: Target, model: Model, compared: Comparison | None) -> list[Finding]:
    findings = []
    if lacking := target.lacks():
        stand_in = (
            f" In ONNX Runtime, its graph gave {compared.agreement:.1%} of our decisions on "
            f"{counted(compared.images, 'image')}."
            if compared
            else ""
        )
        message = (
            f"This bundle was not run in {target.title}, which needs {lacking}. Export it on such a machine "
            f"to check it.{stand_in}"
        )
        findings.append(Finding("not_checked", message))
    elif compared is None:
        message = (
            "This bundle was not checked, as no validation image is at hand. Give some images with "
            "--images DIR."
        )
        findings.append(Finding("not_checked", message))
    if compared:
        advice = "Runtimes round int8 differently; a model fitted with --precision fp32 agrees more closely."
        findings += about_images(
            "export_differs",
            "got another class or action",
            compared.differing,
            advice if model.card.precision == "int8" else "",
        )
    if target.name == "tensorrt" and model.card.precision != "int8":
        message = (
            "The engine will compute in fp32, as the model was judged. For an int8 engine, fit with "
            "--precision int8."
        )
        findings.append(Finding("float_engine", message))
    return findings
