"""Checks init, expect, rtol and atol as far as is possible without running them on a device's host."""

import ast
import builtins
import functools
import operator
from collections.abc import Iterable, Sequence

from kernelfarm.manifest.files import Files
from kernelfarm.manifest.python_modules import PythonModules
from kernelfarm.manifest.python_syntax import bound_names
from kernelfarm.manifest.values import RecipeSpec
from kernelfarm.model.errors import suggest
from kernelfarm.model.job import File, Recipe, RecipeKind, Requirements

_NPY_MAGIC = b"\x93NUMPY"
_ALWAYS_KNOWN = ("np", "rng", "shape")


class RecipeReader:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._check_function = functools.cache(self._check_function_once)
        self._check_array = functools.cache(self._check_array_once)
        self._modules = functools.cache(functools.partial(PythonModules, files))

    def read(self, spec: RecipeSpec, names: Sequence[str], shape: tuple[int, ...]) -> Recipe:
        """Return the recipe for anything that the device's host evaluates."""
        known = (*_ALWAYS_KNOWN, *names)
        if spec.file is None:
            _check_expression(spec.expression or "", known)
            return Recipe(RecipeKind.EXPRESSION, spec.expression or "")
        if spec.function:
            return self._function(spec, known)
        self._check_array(file := self._files.get(spec.file), shape)
        return Recipe(RecipeKind.FILE, file=file)

    def read_check(self, spec: RecipeSpec, names: Sequence[str]) -> Recipe:
        return self._function(spec, ("np", *names))

    def requirements(self, recipes: Iterable[Recipe]) -> Requirements | None:
        """Return what the functions that take torch's tensors need, or None if there are none."""
        needs = [self._modules(each.file.path).requirements for each in recipes if each.arrays and each.file]
        return functools.reduce(operator.or_, needs, Requirements(("torch",))) if needs else None

    def _function(self, spec: RecipeSpec, known: tuple[str, ...]) -> Recipe:
        file, function = self._files.get_text(spec.file or ""), spec.function or ""
        self._check_function(file, function, known)
        beside = self._modules(file.path).beside if spec.arrays else ()
        return Recipe(RecipeKind.FUNCTION, function, file, arrays=spec.arrays, modules=beside)

    def _check_function_once(self, file: File, name: str, known: tuple[str, ...]) -> None:
        try:
            module = ast.parse(self._files.read(file), file.path)
        except SyntaxError as error:
            raise ValueError(f"{file.path}:{error.lineno}: {error.msg}.") from None
        functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
        if name not in functions:
            if not bound_names(module) & {name, "*"}:
                raise ValueError(f"{file.path} has no function '{name}'. {suggest(name, functions)}")
        elif not functions[name].decorator_list:
            parameters = functions[name].args
            for parameter in parameters.args[: len(parameters.args) - len(parameters.defaults)]:
                if parameter.arg not in known:
                    hint = suggest(parameter.arg, known)
                    raise ValueError(f"'{name}' asks for '{parameter.arg}', which is unknown here. {hint}")

    def _check_array_once(self, file: File, shape: tuple[int, ...]) -> None:
        import numpy as np

        from kernelfarm.arrays.casts import fit_shape

        content = self._files.blobs[file.digest]
        with self._files.open(file) as stream:
            if stream.read(len(_NPY_MAGIC)) != _NPY_MAGIC:
                raise ValueError(f"{file.path} is not a .npy file. Write it with numpy.save.")
            stream.seek(0)
            try:
                array = np.load(stream) if isinstance(content, bytes) else np.load(content, mmap_mode="r")
            except (ValueError, EOFError) as error:
                pickled = "object" in str(error).lower()
                problem = "holds pickled objects" if pickled else f"is damaged ({error})"
                raise ValueError(f"{file.path} {problem}. Save an array of numbers with numpy.save.") from None
        try:
            fit_shape(array, shape)
        except ValueError as error:
            raise ValueError(f"{file.path} doesn't fit: {error}.") from None


@functools.lru_cache(maxsize=1024)
def _check_expression(text: str, known: tuple[str, ...]) -> None:
    try:
        tree = ast.parse(text, mode="eval")
    except (SyntaxError, RecursionError, MemoryError) as error:
        problem = getattr(error, "msg", "too deeply nested")
        raise ValueError(f"'{text[:80]}' is not a NumPy expression: {problem}.") from None
    allowed = {*known, *vars(builtins), *bound_names(tree)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id not in allowed:
            raise ValueError(f"in '{text[:80]}', '{node.id}' is unknown here. {suggest(node.id, known)}")
