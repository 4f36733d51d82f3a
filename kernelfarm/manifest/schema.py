"""The manifest's keys, and the rules that hold whatever the sizes are."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError, model_validator
from pydantic_core import ErrorDetails

from kernelfarm.manifest import dtype_names, values
from kernelfarm.manifest.problems import KeyedError, at_key
from kernelfarm.manifest.values import RecipeSpec, one_or_more
from kernelfarm.model.dtypes import DataType
from kernelfarm.model.errors import suggest
from kernelfarm.model.expressions import Expression
from kernelfarm.model.job import DefineValue, Role
from kernelfarm.model.languages import BACKENDS

Name = Annotated[str, PlainValidator(values.identifier)]
Text = Annotated[str, PlainValidator(values.text)]
Title = Annotated[str, PlainValidator(values.title)]
Texts = Annotated[tuple[str, ...], PlainValidator(one_or_more(values.text, least=0))]
Sizes = dict[Name, Annotated[tuple[int | str, ...], PlainValidator(one_or_more(values.size_or_formula))]]
Defines = dict[Name, Annotated[tuple[DefineValue, ...], PlainValidator(one_or_more(values.define))]]
Arithmetic = Annotated[Expression, PlainValidator(values.expression)]
Arithmetics = Annotated[tuple[Expression, ...], PlainValidator(one_or_more(values.expression, least=0))]
Axes = Annotated[tuple[Expression, ...], PlainValidator(values.axes)]
Flag = Annotated[bool, Field(strict=True)]
RecipeField = Annotated[RecipeSpec, PlainValidator(values.recipe)]

RECIPE_KEYS = ("init", "expect", "rtol", "atol")
RESERVED_NAMES = ("np", "rng")


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)


class ArgumentSpec(Table):
    # Kept unparsed, since a dtype may name a define.
    dtype: Any = None
    shape: Arithmetics | None = None
    value: Annotated[Any, PlainValidator(values.scalar_value)] = None
    local: Arithmetic | None = None
    role: Annotated[Literal["in", "out", "inout", "scratch"], BeforeValidator(values.keyword)] | None = None
    init: RecipeField | None = None
    expect: RecipeField | None = None
    rtol: RecipeField | None = None
    atol: RecipeField | None = None
    symbol: Text | None = None
    range: Annotated[tuple[Expression, ...], PlainValidator(values.value_range)] | None = None
    mismatches: Annotated[float, PlainValidator(values.mismatches)] | None = None
    exact: Flag | None = None
    ordered: Flag | None = None

    def dtype_at(self, defines: Mapping[str, DefineValue]) -> DataType:
        return dtype_names.dtype(self.dtype, defines)

    @property
    def resolved_role(self) -> Role:
        if self.local is not None:
            return Role.LOCAL
        if self.value is not None:
            return Role.SCALAR
        return Role(self.role or ("out" if self.expect else "in"))

    @model_validator(mode="after")
    def _is_one_kind_of_argument(self) -> Self:
        given = {key for key, value in self if value is not None}
        if not given & {"shape", "value", "local"}:
            raise ValueError("give it a shape for a buffer, a value for a scalar, or local for local memory.")
        kind, allowed = {
            Role.LOCAL: ("local memory", {"local"}),
            Role.SCALAR: ("a scalar", {"dtype", "value", "symbol"}),
        }.get(self.resolved_role, ("a buffer", given))
        if extra := sorted(given - allowed):
            raise ValueError(f"it is {kind}, which takes no '{extra[0]}'. Remove that key.")
        if self.local is None and self.dtype is None:
            raise ValueError('dtype is missing. Add one, such as dtype = "float32".')
        if self.expect and self.role in ("in", "scratch"):
            raise ValueError(f"role '{self.role}' can't have an expect. Make it 'out' or 'inout'.")
        if (self.rtol or self.atol) and not self.expect:
            raise ValueError("it has a tolerance but nothing to compare with. Add an expect.")
        if (rules := sorted(given & {"mismatches", "exact", "ordered"})) and not self.expect:
            raise ValueError(f"it has '{rules[0]}' but nothing to compare with. Add an expect.")
        if self.exact and (self.rtol or self.atol):
            raise ValueError("it is exact, and has a tolerance too. Keep one.")
        if self.ordered is False and not self.shape:
            raise ValueError("it has no axis whose order could be ignored. Remove 'ordered'.")
        if self.range and self.init:
            raise ValueError("it has both a range and an init. Keep one: a range is for the default random values.")
        if self.range and self.resolved_role not in (Role.IN, Role.INOUT):
            raise ValueError('it has a range, but starts as poison. Remove the range, or give it role = "inout".')
        return self


class LaunchKeys(Table):
    source: Annotated[tuple[str, ...], PlainValidator(one_or_more(values.text))] | None = None
    entry: Text | None = None
    args: Arithmetics = ()
    threads: Axes | None = None
    grid: Axes | None = None
    block: Axes | None = None
    flags: Annotated[tuple[str, ...], PlainValidator(values.flags)] = ()
    include_dirs: Texts = ()
    shared_bytes: Arithmetic = 0
    spec: dict[Annotated[int, Field(ge=0)], Arithmetic] = {}
    parallel: Arithmetic | None = None
    libs: Texts = ()
    compiler: Annotated[str, PlainValidator(values.compiler)] | None = None
    cooperative: Flag = False
    cluster: Axes | None = None
    returns: Texts = ()

    @model_validator(mode="after")
    def _has_one_geometry(self) -> Self:
        if self.threads and self.grid:
            raise ValueError("it has both threads and grid. Keep one: grid counts blocks.")
        return self


if TYPE_CHECKING:  # mypy can't follow a base class that is made at run time
    _WithOverrides = LaunchKeys
else:
    _OVERRIDES = dict.fromkeys(BACKENDS, (LaunchKeys | None, None))
    _WithOverrides = pydantic.create_model("_WithOverrides", __base__=LaunchKeys, **_OVERRIDES)


class LaunchSpec(_WithOverrides):
    """A launch, with a field for each back end's [launch.NAME]."""

    def for_backend(self, backend: str) -> LaunchKeys:
        override: LaunchKeys | None = getattr(self, backend)
        if override is None:
            return self
        changes = {key: getattr(override, key) for key in override.model_fields_set}
        if override.threads or override.grid:
            changes |= {"threads": override.threads, "grid": override.grid}
        return self.model_copy(update=changes)

    def key(self, index: int, backend: str, name: str) -> str:
        """Return where in the manifest this back end's value of a key is written."""
        return f"launch[{index}].{backend}.{name}" if self.is_overridden(backend, name) else f"launch[{index}].{name}"

    def is_overridden(self, backend: str, name: str) -> bool:
        override: LaunchKeys | None = getattr(self, backend)
        return override is not None and name in override.model_fields_set


class Case(Table):
    name: Title | None = None
    sizes: Sizes = {}
    defines: Defines = {}


class Manifest(Table):
    name: Title
    flops: Arithmetic | None = None
    bytes: Arithmetic | None = None
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)] | None = None
    margin: Annotated[float, PlainValidator(values.margin)] | None = None
    margin_s: Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)] | None = None
    gate: Flag = True
    prepare: Annotated[tuple[str, ...], PlainValidator(values.flags)] = ()
    check: Annotated[RecipeSpec, PlainValidator(values.check)] | None = None
    where: Arithmetics = ()
    sizes: Sizes = {}
    defines: Defines = {}
    case: list[Case] = []
    args: dict[Name, ArgumentSpec] = {}
    launch: Annotated[list[LaunchSpec], Field(min_length=1)]

    @functools.cached_property
    def size_names(self) -> list[str]:
        return list(dict.fromkeys([*self.sizes, *(name for case in self.case for name in case.sizes)]))

    @functools.cached_property
    def define_names(self) -> list[str]:
        return list(dict.fromkeys([*self.defines, *(name for case in self.case for name in case.defines)]))


def read_manifest(table: Mapping[str, Any]) -> Manifest:
    try:
        manifest = Manifest.model_validate(table)
    except ValidationError as error:
        # A misspelt key gives two errors, an unknown key and a missing one. The unknown key is the better clue.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise KeyedError(_key_path(first["loc"]), _explain(first)) from None
    _check_names(manifest)
    for name, argument in manifest.args.items():
        if argument.dtype is not None:
            with at_key(f"args.{name}.dtype"):
                argument.dtype_at(dict.fromkeys(manifest.define_names, "float"))  # real values come with each point
    return manifest


def _check_names(manifest: Manifest) -> None:
    seen: dict[str, str] = {}
    tables = {"sizes": manifest.size_names, "defines": manifest.define_names, "args": list(manifest.args)}
    for table, names in tables.items():
        for name in names:
            if name in RESERVED_NAMES:
                raise KeyedError(f"{table}.{name}", "init and expect use this name for NumPy. Rename it.")
            if seen.setdefault(name, table) != table:
                raise KeyedError(f"{table}.{name}", f"this name is also in [{seen[name]}]. Rename one.")


def _key_path(location: tuple[int | str, ...]) -> str:
    parts = [f"[{part}]" if isinstance(part, int) else f".{part}" for part in location if part != "[key]"]
    return "".join(parts).removeprefix(".")


def _explain(error: ErrorDetails) -> str:
    location, kind = error["loc"], error["type"]
    if kind == "extra_forbidden":
        return _explain_unknown_key(location)
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if location in (("launch",), ("case",)):
        return f"write one or more tables that are each headed [[{location[0]}]], in double brackets."
    if kind in ("dict_type", "model_type"):
        return f"it must be a table of keys and values, not {error['input']!r}."
    return f"{error['msg'].replace('Input should', 'it must')}, not {error['input']!r}."


def _explain_unknown_key(location: tuple[int | str, ...]) -> str:
    key = str(location[-1])
    tables: dict[int | str, type[Table]] = {"args": ArgumentSpec, "case": Case, "launch": LaunchSpec}
    table = Manifest if len(location) == 1 else tables[location[0]]
    keys = [name for name in table.model_fields if len(location) < 4 or name not in BACKENDS]
    if table is not Manifest and key in Manifest.model_fields:
        return f"'{key}' is a top-level key. Move it above the first table."
    return f"there is no key '{key}'. {suggest(key, keys)}"
