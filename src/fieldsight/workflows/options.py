"""Options that several commands take."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypedDict

from fieldsight.dataset.grouping import Grouping
from fieldsight.dataset.reading import Source
from fieldsight.decision.goal import Goal, GoalOptions, parse_goal
from fieldsight.errors import FieldsightError, check_keywords
from fieldsight.names import Names, names
from fieldsight.paths import StrPath, located
from fieldsight.project.records import Settings


class DataOptions(TypedDict, total=False):
    """How to read DATA and group its images. Those left out stay as the project has them."""

    root: StrPath | None
    column: Mapping[str, str] | None
    group: Names
    group_pattern: str | None
    infer_groups: bool | None
    normal: str | None
    max_megapixels: float | None


class DataAndGoalOptions(DataOptions, GoalOptions, total=False):
    pass


def divide(options: DataAndGoalOptions) -> tuple[DataOptions, Goal]:
    data: Any = {name: value for name, value in options.items() if name in DataOptions.__annotations__}
    rest: Any = {name: value for name, value in options.items() if name not in data}
    return data, parse_goal(rest)


def refuse_without_data(options: DataOptions) -> None:
    """For commands that use the stored split as it is."""
    if given := [
        name for name, value in options.items() if value not in (None, [], {}) and name != "max_megapixels"
    ]:
        raise FieldsightError(
            f"--{given[0].replace('_', '-')} describes DATA. The stored split has its own; fit changes it."
        )


def source_of(data: StrPath | None, options: DataOptions) -> Source | None:
    check_keywords(options, DataOptions)
    root, column = options.get("root"), dict(options.get("column") or {})
    if data is None:
        if root or column:
            raise FieldsightError("--root and --column describe a table. Give DATA with them.")
        return None
    return Source(located(data), None if root is None else located(root), column)


def settings_with(stored: Settings, options: DataOptions) -> Settings:
    columns, pattern, infer = (
        names(options.get("group")),
        options.get("group_pattern"),
        options.get("infer_groups"),
    )
    grouping = Grouping(columns, pattern) if columns or pattern is not None else stored.grouping
    normal, limit = options.get("normal"), options.get("max_megapixels")
    return replace(
        stored,
        grouping=replace(grouping, infer=stored.grouping.infer if infer is None else infer),
        normal=stored.normal if normal is None else str(normal),
        max_megapixels=stored.max_megapixels if limit is None else limit,
    )
