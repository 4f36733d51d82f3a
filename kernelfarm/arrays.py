"""Turns recipes into NumPy arrays. This runs user code: call it in a child process, or on the client."""

import contextlib
import functools
import inspect
import io
import math
import os
import sys
import traceback
import types
import warnings
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kernelfarm.model.dtypes import DataType
from kernelfarm.model.errors import suggest
from kernelfarm.model.job import Argument, DefineValue, File, Recipe, RecipeKind, Role

Array: TypeAlias = NDArray[Any]

_LARGEST_KEPT_BYTES = 256 << 10


class RecipeError(ValueError):
    """A recipe raised, or gave something that doesn't fit its argument."""


@functools.lru_cache(maxsize=64)
def numpy_dtype(dtype: DataType) -> np.dtype[Any]:
    if dtype.is_vector:
        element, lanes = dtype.as_array
        return np.dtype((numpy_dtype(element), lanes))
    if dtype.members:
        names = [each.name for each in dtype.members]
        formats = [(numpy_dtype(each.dtype), each.count or ()) for each in dtype.members]
        return np.dtype({"names": names, "formats": formats, "offsets": dtype.offsets, "itemsize": dtype.size_bytes})
    if dtype.name == "bfloat16":
        import ml_dtypes  # takes up to a second

        brain_float: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return brain_float
    return np.dtype(dtype.name)


def portable(array: Array) -> Array:
    """Return the array in a dtype that the .npy format can name."""
    if array.dtype.names:
        parts = {name: portable(array[name]) for name in array.dtype.names}
        return array.astype([(name, part.dtype, part.shape[array.ndim :]) for name, part in parts.items()])
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def random_array(dtype: DataType, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    kind = numpy_dtype(dtype)
    if dtype.members:
        array = np.zeros(shape, kind)
        for member in dtype.members:
            array[member.name] = random_array(member.dtype.as_array[0], array[member.name].shape, rng)
        return array
    if dtype.is_integer:
        return np.asarray(rng.integers(0, 2 if dtype.name == "bool" else 100, shape, dtype=kind))
    if dtype.is_complex:
        return random_array(DataType(f"float{4 * kind.itemsize}"), (*shape, 2), rng).view(kind)[..., 0]
    values: Array = np.asarray(rng.random(shape, dtype=np.float64 if kind.itemsize == 8 else np.float32))
    values *= 2
    values -= 1
    if kind.itemsize == 2:  # rounding to 16 bits must not reach 1
        np.minimum(values, 1 - 2**-8, out=values)
    return values.astype(kind, copy=False)


def fit_shape(array: Array, shape: tuple[int, ...]) -> Array:
    """Reshape or broadcast, but only where one reading is possible: a transpose stays an error."""
    if array.size == math.prod(shape):
        given, wanted = ([extent for extent in each if extent != 1] for each in (array.shape, shape))
        if given == wanted or min(len(given), len(wanted)) <= 1:
            return array.reshape(shape)
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise RecipeError(f"it has the shape {list(array.shape)}, not {list(shape)}") from None


def conform(value: object, dtype: DataType, shape: tuple[int, ...]) -> Array:
    """Return a recipe's value as a C-ordered array of an argument's dtype and shape."""
    kind = numpy_dtype(dtype)
    try:
        array = np.asarray(value, kind if dtype.members and isinstance(value, list | tuple) else None)
        if array.dtype.kind in "OSU":
            raise RecipeError(f"it gives {type(value).__name__}, not an array of numbers")
        if array.dtype.kind == "c" and not dtype.is_complex:
            raise RecipeError(f"it gives complex numbers, but the dtype is {dtype.name}")
        fitted = fit_shape(array, shape)
        result = np.zeros(shape, kind)  # so that a struct's padding is zero
        with np.errstate(all="ignore"):
            result[...] = fitted
    except RecipeError:
        raise
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise RecipeError(f"it can't be cast to {dtype.name}: {error}") from None
    return result


def describe_loss(value: object, cast: Array, *, strict: bool) -> str | None:
    """Say so if a cast has emptied values of meaning. Unless `strict`, rounding to integers is what was meant."""
    if cast.dtype.names or (given := np.asarray(value)).dtype == cast.dtype:
        return None
    given = fit_shape(given, cast.shape)
    if cast.dtype.kind in "iub":
        changed = np.count_nonzero(given != cast) if strict or not cast.any() else 0
    else:
        changed = np.count_nonzero(np.isinf(cast) & ~np.isinf(given))
    return f"{changed} of {cast.size} values don't fit in {cast.dtype.name}, and were cast" if changed else None


def asked_names(function: Callable[..., object], known: Iterable[str]) -> list[str]:
    """Return which of the known names a function's parameters ask for."""
    names = list(known)
    asked = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD:
            return names
        if name in names:
            asked.append(name)
        elif parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL:
            raise RecipeError(f"the function asks for '{name}', which is unknown. {suggest(name, names)}")
    return asked


def run_user_code(action: Callable[[], Any], path: str | None = None) -> Any:
    """Return what the action returns, or say what it raised, and on which line of the user's file."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return action()
    except RecipeError:
        raise
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        place = f"{path}:{lines[-1]}: " if lines else ""
        raise RecipeError(f"{place}{type(error).__name__}: {error}") from error


def load_function(source: bytes, path: str, name: str) -> Callable[..., object]:
    module = types.ModuleType("kernelfarm_recipe")
    module.__file__ = path
    sys.modules[module.__name__] = module  # dataclasses look their module up
    run_user_code(lambda: exec(compile(source, path, "exec"), vars(module)), path)
    function: Callable[..., object] | None = vars(module).get(name)
    if not callable(function):
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise RecipeError(f"{path} has no function '{name}'. {suggest(name, functions)}")
    return function


@functools.lru_cache(maxsize=256)
def _compile(expression: str) -> types.CodeType:
    return compile(expression, "<expression>", "eval")


def _load(stream: BinaryIO) -> Any:
    """A large file is mapped, since new memory for a copy costs more than all that is done with it."""
    if isinstance(stream, io.BufferedReader) and os.fstat(stream.fileno()).st_size > _LARGEST_KEPT_BYTES:
        with contextlib.suppress(ValueError):  # reading it says better what is wrong
            return np.load(stream.name, mmap_mode="r", allow_pickle=False)
    return np.load(stream, allow_pickle=False)


def _fits_as_it_is(array: Array, argument: Argument) -> bool:
    """A struct's padding has to be cleared."""
    is_same = (array.dtype, array.shape) == (numpy_dtype(argument.dtype), argument.shape)
    return is_same and array.flags.c_contiguous and not argument.dtype.members


def _generator(seed: int, draw: int, name: str) -> np.random.Generator:
    return np.random.default_rng([seed, draw, zlib.crc32(name.encode())])


def _input(dtype: DataType, shape: tuple[int, ...], seed: int, draw: int, name: str) -> Array:
    return random_array(dtype, shape, _generator(seed, draw, name))


@functools.lru_cache(maxsize=64)
def _kept_input(dtype: DataType, shape: tuple[int, ...], seed: int, draw: int, name: str) -> Array:
    """A sweep over defines has the same inputs in every job. Over bytes, no recipe can change them."""
    made = _input(dtype, shape, seed, draw, name)
    return np.frombuffer(made.tobytes(), made.dtype).reshape(shape)


class ArrayMaker:
    """Evaluates the recipes of one job."""

    def __init__(self, values: Mapping[str, DefineValue], seed: int, open_file: Callable[[File], BinaryIO]):
        self._values = values
        self._seed = seed
        self._open_file = open_file
        self.warnings: dict[str, str] = {}

    def names(self, argument: Argument, draw: int = 0, *, lazily: bool = False) -> dict[str, Any]:
        """Return what every recipe of this argument may use. Each draw has other random numbers."""
        names: dict[str, Any] = {"np": np, "shape": argument.shape, **self._values}
        # Seeding a generator takes longer than most small recipes do.
        if not lazily or any(each.kind == RecipeKind.FUNCTION or "rng" in each.text for each in argument.recipes):
            names["rng"] = _generator(self._seed, draw, argument.name)
        return names

    def initial(self, argument: Argument, draw: int = 0) -> Any:
        """Return a scalar's value, or an initialised buffer's first contents."""
        if argument.role == Role.SCALAR:
            return np.frombuffer(argument.value, numpy_dtype(argument.dtype))[0]
        if argument.init is not None:
            return self.make(argument, "init", self.names(argument, draw, lazily=True))
        is_small = argument.size_bytes <= _LARGEST_KEPT_BYTES
        return (_kept_input if is_small else _input)(argument.dtype, argument.shape, self._seed, draw, argument.name)

    def make(self, argument: Argument, key: str, names: dict[str, Any]) -> Array:
        """Return an argument's init or expect."""
        value = self.evaluate(getattr(argument, key), names)
        if isinstance(value, np.memmap) and _fits_as_it_is(value, argument):
            return np.asarray(value)
        array = conform(value, argument.dtype, argument.shape)
        if loss := describe_loss(value, array, strict=key == "expect"):
            self.warnings[f"args.{argument.name}.{key}"] = loss
        return array

    def evaluate(self, recipe: Recipe, names: dict[str, Any]) -> Any:
        if recipe.file is None:
            return run_user_code(lambda: eval(_compile(recipe.text), dict(names)))
        with self._open_file(recipe.file) as stream:
            if recipe.kind == RecipeKind.FILE:
                return run_user_code(lambda: _load(stream))
            function = load_function(stream.read(), recipe.file.path, recipe.text)
        return call_with(function, {name: names[name] for name in asked_names(function, names)})


def call_with(function: Callable[..., object], values: Mapping[str, Any]) -> Any:
    """Call a user's function. It gets copies, since a reference often works in place."""
    copies = {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in values.items()}
    code = getattr(function, "__code__", None)
    return run_user_code(lambda: function(**copies), code.co_filename if code else None)
