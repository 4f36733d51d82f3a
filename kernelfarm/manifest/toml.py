"""Reads a manifest's file into tables."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernelfarm.manifest.text import decode
from kernelfarm.model.errors import ManifestError, suggest
from kernelfarm.model.wording import as_text

# Python won't print an integer of over 4,300 digits, so no message could quote it.
_LONGEST_BITS, _LONG_NUMBER = 14_000, "it has a number with thousands of digits."


def read_toml(path: Path) -> dict[str, Any]:
    text = ""
    try:
        table = tomllib.loads(text := decode(path.read_bytes()))
    except FileNotFoundError:
        raise ManifestError(f"{path}: there is no such manifest. {_hint(path)}") from None
    except OSError as error:
        raise ManifestError(f"{path}: it can't be read: {error.strerror}.") from None
    except RecursionError:
        raise ManifestError(f"{path}: its tables or lists are nested too deeply.") from None
    except ValueError as error:
        if path.suffix.lower() != ".toml":
            problem = "this is not a manifest. Name a .py benchmark or a .toml file; see `kfarm init`."
        elif type(error) is ValueError:  # Python refuses to read an integer that would take it so long
            problem = _LONG_NUMBER
        else:
            problem = f"this is not valid TOML: {error}.{_quote_line(text, str(error))}"
        raise ManifestError(f"{path}: {problem}") from None
    # Another encoding does no harm in a comment. In a key or a value, nothing says which letter a byte is.
    for each in _leaves(table):
        if isinstance(each, str) and as_text(each) != each:
            raise ManifestError(f"{path}: '{as_text(each)}' is not in UTF-8. Save the file as UTF-8.")
        if isinstance(each, int) and each.bit_length() > _LONGEST_BITS:  # in hexadecimal, which Python does read
            raise ManifestError(f"{path}: {_LONG_NUMBER}")
    return table


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _quote_line(text: str, message: str) -> str:
    """Quote the line that an error names, with escapes, since the cause is often a character that can't be seen."""
    number = re.search(r"at line (\d+)", message)
    return " That line is " + repr(text.split("\n")[int(number[1]) - 1][:200]) + "." if number else ""


def _hint(missing: Path) -> str:
    from kernelfarm.operators.catalog import OPERATORS, SUITES

    for kind, names in (("op", OPERATORS), ("suite", SUITES)):
        if str(missing) in names:
            return f"Did you mean '{kind}:{missing}'?"
    neighbours = [str(file) for file in missing.parent.glob("*.toml")]
    return suggest(str(missing), neighbours) if neighbours else "`kfarm init` writes one to start from."
