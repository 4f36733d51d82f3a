"""A job in a manifest's words, with one key to a line. It has the values that ran, wherever they came from."""

import json
from collections.abc import Iterator, Mapping

from kernelfarm.model.dtypes import DataType
from kernelfarm.model.job import Argument, Job, Launch, Program, Recipe, RecipeKind, Role


def manifest_lines(job: Job, program: Program) -> list[str]:
    top = {"flops": job.flops, "bytes": job.bytes, "margin": job.margin, "margin_s": job.margin_s, "check": job.check}
    lines = [*_keys("", top | ({"gate": False} if job.ungated else {}))]
    lines += _keys("sizes.", job.sizes)
    lines += _keys("defines.", job.defines)
    if problem := job.problem:
        lines += _keys("", {"rtol": problem.rtol, "atol": problem.atol})
    for argument in (each for each in job.arguments if not job.is_untyped(each)):
        lines += _keys(f"args.{argument.name}.", _of_argument(argument))
    for launch in program.launches:
        lines += ["[[launch]]", *_keys("", _of_launch(launch, program))]
    return lines


def _of_argument(argument: Argument) -> dict[str, object]:
    return {
        "dtype": _dtype(argument.dtype),
        "shape": argument.shape,
        "value": _value(argument) if argument.role == Role.SCALAR else None,
        "role": argument.role if argument.is_buffer else None,
        **{name: getattr(argument, name) for name in ("init", "range", "expect", "rtol", "atol", "symbol")},
        "mismatches": argument.mismatches or None,
        "exact": argument.exact or None,
        "ordered": None if argument.unordered_axis is None else False,
    }


def _of_launch(launch: Launch, program: Program) -> dict[str, object]:
    source = program.sources[launch.source]
    return {
        "source": [source.path, *source.linked] if source.linked else source.path,
        **{name: getattr(source, name) for name in ("compiler", "flags", "include_dirs")},
        **{
            name: getattr(launch, name) for name in ("entry", "args", "returns", "grid", "block", "cluster", "parallel")
        },
        "libs": (*launch.libs, *(each.path for each in launch.own_libs)),
        "shared_bytes": launch.shared_bytes or None,
        "cooperative": launch.cooperative or None,
        **{f"spec.{name}": value for name, value in launch.spec.items()},
    }


def _keys(prefix: str, table: Mapping[str, object]) -> Iterator[str]:
    return (f"{prefix}{name} = {_text(value)}" for name, value in table.items() if value not in (None, (), ""))


def _text(value: object) -> str:
    if not isinstance(value, Recipe):
        return json.dumps(value, ensure_ascii=False)
    if not value.file:
        return _text(value.text)
    if value.kind == RecipeKind.FUNCTION:
        return f"{{ function = {_text(f'{value.file.path}:{value.text}')} }}"
    return f"{{ file = {_text(value.file.path)} }}  # SHA-256 {value.file.digest[:10]}"


def _dtype(dtype: DataType) -> object:
    if dtype.is_vector:
        return f"{dtype.members[0].dtype.name}x{dtype.members[0].count}"
    return [[each.name, _dtype(each.dtype), *filter(None, [each.count])] for each in dtype.members] or dtype.name


def _value(argument: Argument) -> object:
    import numpy as np  # slow to import, and most reports show no scalar

    from kernelfarm.arrays.numpy_types import numpy_dtype

    (value,) = np.frombuffer(argument.value, numpy_dtype(argument.dtype))
    if argument.dtype.members or argument.dtype.is_complex:
        return str(value)
    return int(value) if argument.dtype.is_integer else float(str(value))
