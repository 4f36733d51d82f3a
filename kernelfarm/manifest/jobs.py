"""Turns one point of a manifest into a job."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from kernelfarm.manifest.files import Files
from kernelfarm.manifest.problems import KeyedError, at_key
from kernelfarm.manifest.programs import ProgramMaker
from kernelfarm.manifest.recipes import RecipeReader
from kernelfarm.manifest.schema import RECIPE_KEYS, ArgumentSpec, Manifest
from kernelfarm.manifest.sweep import Point
from kernelfarm.model.draws import FULL_RANGE, validate_range
from kernelfarm.model.dtypes import DataType, Value
from kernelfarm.model.expressions import Expression, evaluate, evaluate_count
from kernelfarm.model.job import Argument, DefineValue, Job, Policy, Recipe, Requirements, Role
from kernelfarm.model.validation import validate_shape

if TYPE_CHECKING:
    from kernelfarm.manifest.client_arrays import ClientArrays


class JobMaker:
    def __init__(self, manifest: Manifest, files: Files, policy: Policy) -> None:
        self._manifest = manifest
        self._files = files
        self._policy = policy
        self._programs = ProgramMaker(manifest, files)
        self._recipes = RecipeReader(files)

    def job(self, point: Point, swept: set[str]) -> Job:
        programs, numbers = self._programs.programs(point), self._programs.numbers(point)
        arguments = {name: self._argument(name, spec, point) for name, spec in self._manifest.args.items()}
        passed = {
            name for program in programs for launch in program.launches for name in (*launch.args, *launch.returns)
        }
        for name, spec in self._manifest.args.items():
            if spec.expect and name not in passed:
                raise KeyedError(
                    f"args.{name}", "it has an expect, but no launch is given it. Add it to a launch's args."
                )
        on_client = {
            (name, key): recipe
            for key in RECIPE_KEYS
            for name, spec in self._manifest.args.items()
            if (recipe := getattr(spec, key)) and recipe.on_client
        }
        if on_client:
            arguments = self._client_arrays.resolve(on_client, point, arguments)
        job = Job(
            name=self._manifest.name,
            case=point.case,
            sizes=point.sizes,
            defines=point.defines,
            swept=tuple(name for name in point.defines if name in swept),
            arguments=(*arguments.values(), *numbers),
            programs=programs,
            policy=self._policy,
            flops=self._amount("flops", point),
            bytes=self._amount("bytes", point),
            margin=self._manifest.margin,
            check=self._check(point, arguments),
            margin_s=self._manifest.margin_s,
            ungated=not self._manifest.gate,
        )
        return self._with_requirements(job)

    def _with_requirements(self, job: Job) -> Job:
        """A function that takes torch's tensors needs an environment, whatever the kernel is written in."""
        if (needs := self._recipes.requirements(job.recipes)) is None:
            return job
        needs |= _ml_dtypes_for(job.arguments)
        programs = (dataclasses.replace(it, requirements=needs | (it.requirements or needs)) for it in job.programs)
        return dataclasses.replace(job, programs=tuple(programs))

    def _check(self, point: Point, arguments: Mapping[str, Argument]) -> Recipe | None:
        if self._manifest.check is None:
            return None
        names = [name for name, each in arguments.items() if each.role != Role.LOCAL]
        outputs = [f"out_{name}" for name, each in arguments.items() if each.is_output]
        with at_key("check"):
            if not outputs:
                raise ValueError('no argument is an output. Give one role = "out" or "inout".')
            if clashes := [name for name in outputs if name in (*names, *point.values)]:
                raise ValueError(f"'{clashes[0]}' would be the name of an output too. Rename it.")
            return self._recipes.read_check(self._manifest.check, [*point.values, *names, *outputs])

    @functools.cached_property
    def _client_arrays(self) -> "ClientArrays":
        from kernelfarm.manifest.client_arrays import ClientArrays  # loads NumPy

        return ClientArrays(self._files, self._policy.seed)

    def _amount(self, key: str, point: Point) -> float | None:
        expression = getattr(self._manifest, key)
        if expression is None:
            return None
        with at_key(key):
            amount = evaluate(expression, point.values)
            if not 0 <= amount < 1e300:
                raise ValueError(f"it is {amount}, but must be a count of 0 or more.")
        return float(amount)

    def _argument(self, name: str, spec: ArgumentSpec, point: Point) -> Argument:
        values = point.values
        if spec.dtype is None:
            with at_key(f"args.{name}.local"):
                # OpenCL refuses local memory of no bytes.
                size = max(1, evaluate_count(spec.local or 0, values))
                validate_shape((size,), DataType("uint8"))
            return Argument(name, Role.LOCAL, DataType("uint8"), (size,))
        with at_key(f"args.{name}.dtype"):
            dtype = spec.dtype_at(point.defines)
        if spec.shape is None:
            with at_key(f"args.{name}.value"):
                packed = dtype.pack(_evaluate_nested(spec.value, values))
            return Argument(name, Role.SCALAR, dtype, value=packed, symbol=spec.symbol)
        dtype, lanes = dtype.as_array
        with at_key(f"args.{name}.shape"):
            shape = (*(evaluate_count(extent, values) for extent in spec.shape), *lanes)
            validate_shape(shape, dtype)
        readable = [other for other, each in self._manifest.args.items() if each.local is None]
        recipes: dict[str, Any] = {}
        for key in RECIPE_KEYS:
            if (recipe := getattr(spec, key)) and not recipe.on_client:
                with at_key(f"args.{name}.{key}"):
                    names = [*values] if key == "init" else [*values, *readable]
                    recipes[key] = self._recipes.read(recipe, names, shape)
        with at_key(f"args.{name}.range"):
            ends = FULL_RANGE if spec.range == FULL_RANGE else tuple(_decimal(end, values) for end in spec.range or ())
            validate_range(ends, dtype)
        return Argument(
            name,
            spec.resolved_role,
            dtype,
            shape,
            symbol=spec.symbol,
            range=ends,
            mismatches=spec.mismatches or 0.0,
            exact=bool(spec.exact),
            unordered_axis=len(spec.shape) - 1 if spec.ordered is False else None,
            **recipes,
        )


def _ml_dtypes_for(arguments: Iterable[Argument]) -> Requirements:
    """The checker holds a manifest's buffers in NumPy, which has these types only through that package."""
    numbers = (number for each in arguments for number in each.dtype.numbers)
    return Requirements(("ml_dtypes",) if any(it.is_small_float or it.name == "bfloat16" for it in numbers) else ())


def _decimal(expression: Expression, names: Mapping[str, DefineValue]) -> str:
    """1e6 is a whole number, as it is for a size."""
    number = evaluate(expression, names)
    return str(int(number) if abs(number) <= 2**64 and number == int(number) else number)


def _evaluate_nested(value: Any, names: Mapping[str, DefineValue]) -> Value:
    if isinstance(value, tuple):
        return [_evaluate_nested(item, names) for item in value]
    return evaluate(value, names)
