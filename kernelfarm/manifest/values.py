"""Readers for the manifest's leaf values. Each raises a ValueError that says what is wanted."""

import contextlib
import math
import numbers
import os
import re
import shlex
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from kernelfarm.model.draws import FULL_RANGE
from kernelfarm.model.errors import suggest
from kernelfarm.model.expressions import Expression, evaluate, names_in, nesting
from kernelfarm.model.job import DefineValue
from kernelfarm.model.languages import LANGUAGE_OF_COMPILER
from kernelfarm.model.limits import own_limits
from kernelfarm.model.validation import IDENTIFIER, validate_margin, validate_mismatches

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class RecipeSpec:
    """An init, expect, rtol or atol: an expression, a file, a function in a file, or a Python object."""

    expression: str | None = None
    file: str | None = None
    function: str | None = None
    on_client: bool = False
    given: Any = None
    arrays: str = ""


def plain(value: object) -> object:
    """Turn a NumPy scalar or array into Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def require_few_enough(points: int) -> None:
    own_limits().require("sweep_points", points, "the sweep has", "Shorten its lists, or raise that in KFARM_LIMITS.")


def one_or_more(read: Callable[[object], T], least: int = 1) -> Callable[[object], tuple[T, ...]]:
    def read_all(value: object) -> tuple[T, ...]:
        value = plain(value)
        items = value if isinstance(value, list | tuple | range) else [value]
        if isinstance(items, range) and items:  # check a range's length before expanding it
            require_few_enough((items[-1] - items[0]) // items.step + 1)
        if len(items) < least:
            raise ValueError("the list is empty. Give it at least one value.")
        return tuple(read(plain(item)) for item in items)

    return read_all


def identifier(value: object) -> str:
    if not (isinstance(value, str) and IDENTIFIER.fullmatch(value)):
        raise ValueError(f"{value!r} is not a name. Use letters, digits and underscores.")
    return value


def text(value: object) -> str:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError(f"it must be text in quotes, not {value!r}.")
    return value


def title(value: object) -> str:
    """Normalise accents, since jobs are paired by name, and macOS and Linux encode a file's accents differently."""
    if re.search(r"[\r\n]", name := text(value)):
        raise ValueError(f"a name must be one line, unlike {name!r}.")
    return unicodedata.normalize("NFC", name)


def keyword(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def flags(value: object) -> tuple[str, ...]:
    return one_or_more(text, least=0)(shlex.split(value) if isinstance(value, str) else value)


def size(value: object) -> int:
    if isinstance(value, str):
        if re.fullmatch(r"0\d+|\d+(,\d+)+", value.strip()):
            raise ValueError(f"a size has no commas and no leading zeros, unlike '{value}'. Write 1000000 or 1e6.")
        with contextlib.suppress(ValueError):
            value = evaluate(value, {})
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError(f"a size is a whole number from 0 to 2**63 - 1, such as 4096, 1e6 or 2**20, not {value!r}.")
    return value


def size_or_formula(value: object) -> int | str:
    """Arithmetic that names other sizes stays as text until each point of the sweep is known."""
    return str(expression(value)) if isinstance(value, str) and names_in(value) else size(value)


def compiler(value: object) -> str:
    if (name := keyword(text(value))) not in LANGUAGE_OF_COMPILER:
        raise ValueError(f"it is one of {', '.join(LANGUAGE_OF_COMPILER)}, not {value!r}.")
    return str(name)


def define(value: object) -> DefineValue:
    if isinstance(value, str):
        if re.search(r"[\r\n\0]|\\$", value):
            raise ValueError("a define must be one line.")
        # "64" gives the same macro as 64, so it becomes a number that arithmetic can use.
        return int(value) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) else str(value)
    if not isinstance(value, int | float):
        raise ValueError(f"a define is a number, text, true or false, not {value!r}.")
    if not (-(2**63) <= value < 2**63 if isinstance(value, int) else math.isfinite(value)):
        raise ValueError(f"{value} is out of range. Put it in quotes to pass it as it is.")
    return value


def expression(value: object) -> Expression:
    value = plain(value)
    if not isinstance(value, int | float | str):
        raise ValueError(f"it must be a number, or arithmetic in quotes, not {value!r}.")
    if isinstance(value, str):
        own_limits().require(
            "expression_depth", nesting(value), "it has", "Simplify it, or raise that in KFARM_LIMITS."
        )
    return value


def scalar_value(value: object) -> Any:
    value = plain(value)
    if isinstance(value, complex):
        return value.real, value.imag
    return tuple(map(scalar_value, value)) if isinstance(value, list | tuple) else expression(value)


def axes(value: object) -> tuple[Expression, ...]:
    extents = one_or_more(expression)(value)
    if len(extents) > 3:
        raise ValueError(f"there are {len(extents)} axes, but a launch has at most 3.")
    return extents


def recipe(value: object) -> RecipeSpec:
    if isinstance(value, str):
        return RecipeSpec(expression=value.strip())
    if isinstance(value, numbers.Real):
        number = plain(value)
        return RecipeSpec(expression=repr(number) if math.isfinite(value) else f"float('{number}')")
    if isinstance(value, Mapping):
        return _recipe_table(value)
    if callable(value) or isinstance(value, list | tuple) or hasattr(value, "__array__"):
        return RecipeSpec(given=value, on_client=True)
    raise ValueError('it must be a NumPy expression, { file = "x.npy" } or { function = "ref.py:name" }.')


def _recipe_table(table: Mapping[Any, object]) -> RecipeSpec:
    keys = ("file", "function", "on", "arrays")
    for key in table:
        if key not in keys:
            raise ValueError(f"there is no key '{key}'. {suggest(str(key), keys)}")
    if set(table) == {"file"}:
        return RecipeSpec(file=text(table["file"]))
    if "function" not in table or "file" in table:
        raise ValueError("give either a file or a function. Only a function takes 'on' or 'arrays'.")
    path, _, name = text(table["function"]).rpartition(":")
    if not (path and name.isidentifier()):
        raise ValueError(f"'{table['function']}' should name a file and a function, as \"ref.py:make\" does.")
    if table.get("on", "device") not in ("client", "device"):
        raise ValueError(f'on is "client" or "device", not {table["on"]!r}.')
    if (arrays := keyword(table.get("arrays", "numpy"))) not in ("numpy", "torch"):
        raise ValueError(f'arrays is "numpy" or "torch", not {table["arrays"]!r}.')
    if (on_client := table.get("on") == "client") and arrays == "torch":
        raise ValueError('with arrays = "torch" it runs on the job\'s device. Remove on = "client".')
    return RecipeSpec(file=path, function=name, on_client=on_client, arrays="torch" if arrays == "torch" else "")


def check(value: object) -> RecipeSpec:
    spec = _recipe_table(value) if isinstance(value, Mapping) else RecipeSpec()
    if not spec.function or spec.on_client:
        raise ValueError('it must be { function = "judge.py:name" }, which is called on the device\'s host.')
    return spec


def value_range(value: object) -> tuple[Expression, ...]:
    if keyword(value) == FULL_RANGE[0]:
        return FULL_RANGE
    if not (isinstance(value := plain(value), list | tuple) and len(value) == 2):
        raise ValueError(f'it must be [low, high] or "full", not {value!r}.')
    return tuple(map(expression, value))


def mismatches(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ValueError(f"it must be a fraction, such as 0.01 for 1%, not {value!r}.")
    validate_mismatches(float(value))
    return float(value)


def margin(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ValueError(f"it must be a fraction, such as 0.05 for 5%, not {value!r}.")
    validate_margin(float(value), "it")
    return float(value)
