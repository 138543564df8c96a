"""The options that commands share, and turning their text into the Python API's values."""

from typing import Annotated, Any

from typer import Argument, Option

from fieldsight.errors import FieldsightError

# The workflows' defaults again: importing theirs would load NumPy for --help.
PROJECT = "fieldsight-project"
RESAMPLES = 1000
EXAMPLES = {"--column": "label=true_label", "--cost": "crack:good=10", "--metadata": "camera=left"}


def _text(help_: str, metavar: str, *flags: str) -> Any:
    return Option(*flags, help=help_, metavar=metavar, show_default=False)


Data = Annotated[
    str | None,
    Argument(help="A folder with a subfolder per class, or a table of path and label.", show_default=False),
]
Project = Annotated[str, Option(help="The project folder.", metavar="DIR")]
Model = Annotated[str | None, _text("A model's id or folder.", "ID_OR_FOLDER")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Seed = Annotated[int, Option(metavar="N", help="Seeds every random choice.")]
Ray = Annotated[
    str | None, _text("Spread the work on images over a Ray cluster; local starts one.", "ADDRESS")
]
Output = Annotated[
    str | None, _text("A .csv, .tsv, .xlsx, .parquet or .jsonl file.", "FILE", "--output", "-o")
]
Report = Annotated[str | None, _text("Where to write the HTML page.", "FILE")]
Resamples = Annotated[int, Option(help="Bootstrap resamples.", metavar="N")]

Root = Annotated[str | None, _text("Where a table's paths start.", "DIR")]
Column = Annotated[list[str] | None, _text("Map a column, as in label=true_label.", "OURS=THEIRS")]
Group = Annotated[list[str] | None, _text("A column whose rows belong together.", "COL")]
GroupPattern = Annotated[str | None, _text("Take a group from each path.", "REGEX")]
InferGroups = Annotated[
    bool | None,
    Option(
        "--infer-groups/--no-infer-groups",
        help="Group copies and repeated shots. On by default.",
        show_default=False,
    ),
]
Normal = Annotated[str | None, _text("The good class, unless it is called good, ok or normal.", "LABEL")]
Positive = Annotated[str | None, _text("The class that a high score points to.", "CLASS")]
MaxMegapixels = Annotated[float | None, _text("Refuse larger images. By default 120.", "N")]
Slice = Annotated[list[str] | None, _text("Give the figures for each value of a column.", "COL")]
Prevalence = Annotated[
    list[str] | None, _text("Show precision at this share of defects in the field.", "[CLASS=]SHARE")
]

Recall = Annotated[list[str] | None, _text("Goal: recognise this share of a class.", "CLASS=R")]
Catch = Annotated[float | None, _text("Goal: this share of defects is not passed as good.", "R")]
FalseAlarms = Annotated[float | None, _text("Goal: flag at most this share of good images.", "RATE")]
Cost = Annotated[
    list[str] | None, _text("Goal: least expected cost. Other errors cost 1.", "TRUE:PREDICTED=COST")
]
Review = Annotated[float | None, _text("Goal: send at most this share to a person as uncertain.", "RATE")]
AutoAccuracy = Annotated[float | None, _text("Goal: automatic decisions are at least this accurate.", "A")]


def api_values(given: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, with NAME=VALUE lists as dicts."""
    values = {name: value for name, value in given.items() if value is not None and value not in ((), [])}
    for name in {"column", "metadata"} & values.keys():
        values[name] = dict(_pair(f"--{name}", entry, entry.partition("=")) for entry in values[name])
    if len(prevalence := values.get("prevalence", ())) == 1 and "=" not in prevalence[0]:
        values["prevalence"] = _number("--prevalence", prevalence[0])
    for name in ("recall", "cost", "prevalence"):
        if isinstance(values.get(name), list | tuple):
            pairs = (_pair(f"--{name}", entry, entry.rpartition("=")) for entry in values[name])
            values[name] = {key: _number(f"--{name} {key}", value) for key, value in pairs}
    return values


def _pair(option: str, entry: str, parts: tuple[str, str, str]) -> tuple[str, str]:
    if not all(parts[: 2 if option == "--metadata" else 3]):
        example = EXAMPLES.get(option, "crack=0.9")
        raise FieldsightError(f'{option} takes NAME=VALUE, such as {example}, not "{entry}".')
    return parts[0].strip(), parts[2].strip()


def _number(option: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise FieldsightError(f'{option}: "{text}" is not a number, such as 0.9.') from None
