"""Turns a manifest's launches into one program for each back end that can run them all."""

import functools
import posixpath
import re
from collections.abc import Mapping

from kernelfarm.manifest.files import Files
from kernelfarm.manifest.problems import KeyedError, at_key
from kernelfarm.manifest.schema import LaunchKeys, Manifest
from kernelfarm.manifest.values import define
from kernelfarm.model import tensors
from kernelfarm.model.errors import suggest
from kernelfarm.model.expressions import Expression, evaluate, evaluate_count
from kernelfarm.model.job import DefineValue, File, Launch, Program, Source
from kernelfarm.model.languages import (
    BACKEND_OF_LANGUAGE,
    BACKENDS,
    BINARY,
    LANGUAGE_OF_ARCHITECTURE,
    LANGUAGE_OF_SUFFIX,
    PREPROCESSED,
)

MAX_TASKS = 1 << 20
_TRIPLE = re.compile(rb'^\s*target\s+triple\s*=\s*"(\w*)', re.MULTILINE)


class ProgramMaker:
    """Finds the sources once, and then evaluates the launches at each point."""

    def __init__(self, manifest: Manifest, files: Files) -> None:
        self._manifest = manifest
        self._files = files
        self._describe = functools.cache(self._describe_once)
        offered = [self._sources_of_launch(index) for index in range(len(manifest.launch))]
        shared = [backend for backend in BACKENDS if all(backend in sources for sources in offered)]
        if not shared:
            each = "; ".join(f"launch[{at}] runs on {', '.join(sources)}" for at, sources in enumerate(offered))
            raise KeyedError("launch", f"no back end can run every launch: {each}. Add the missing sources.")
        self._sources = {backend: [sources[backend] for sources in offered] for backend in shared}

    def programs(self, values: Mapping[str, DefineValue]) -> tuple[Program, ...]:
        programs = []
        for backend, sources in self._sources.items():
            distinct = tuple(dict.fromkeys(sources))
            launches = [self._launch(at, backend, distinct.index(each), values) for at, each in enumerate(sources)]
            programs.append(Program(backend, distinct, tuple(launches)))
        return tuple(programs)

    def _sources_of_launch(self, index: int) -> dict[str, Source]:
        spec = self._manifest.launch[index]
        sources = {}
        for backend in BACKENDS:
            keys = spec.for_backend(backend)
            with at_key(spec.key(index, backend, "include_dirs")):
                folders = self._include_dirs(keys)
            with at_key(spec.key(index, backend, "source")):
                if chosen := self._choose(keys.source or (), backend):
                    file, language = chosen
                    files = (
                        self._files.with_headers(file, folders, _values_of("-include", keys.flags))
                        if language in PREPROCESSED
                        else (file,)
                    )
                    is_template = language in ("cuda", "hip") and keys.entry and "<" in keys.entry
                    templates = (keys.entry,) if keys.entry and is_template else ()
                    sources[backend] = Source(language, files, keys.flags, folders, templates)
                elif keys.source != spec.source:
                    raise ValueError(f"none of these files runs on {backend}.")
        if not sources:
            raise KeyedError(f"launch[{index}].source", 'it is missing. Add one, such as source = "kernel.c".')
        return sources

    def _include_dirs(self, keys: LaunchKeys) -> tuple[str, ...]:
        # A relative -I can only mean a folder of the user's, so its headers travel too.
        relative = [folder for folder in _values_of("-I", keys.flags) if not posixpath.isabs(folder)]
        folders = tuple(self._files.relative(folder) for folder in (*keys.include_dirs, *relative))
        for folder in folders:
            if not self._files.has_folder(folder):
                raise ValueError(f"there is no folder '{folder}'. Paths are relative to {self._files.root}.")
        return folders

    def _choose(self, paths: tuple[str, ...], backend: str) -> tuple[File, str] | None:
        described = [self._describe(path) for path in paths]
        fitting = [(file, language) for file, language, runs_on in described if runs_on == backend]
        if not fitting and backend == "rocm":
            fitting = [(file, "hip") for file, language, _ in described if language == "cuda"]
        if len(fitting) > 1:
            raise ValueError(
                f"{fitting[0][0].path} and {fitting[1][0].path} would both run on {backend}, and a launch "
                "takes one file for each back end. #include one in the other, or make two benchmarks."
            )
        return fitting[0] if fitting else None

    def _describe_once(self, path: str) -> tuple[File, str, str]:
        language = LANGUAGE_OF_SUFFIX.get(posixpath.splitext(path)[1].lower())
        if language is None:
            raise ValueError(f"'{path[:80]}' must be a file name that ends in {', '.join(LANGUAGE_OF_SUFFIX)}.")
        file = self._files.get(path) if language in BINARY else self._files.get_text(path)
        if language == "llvm" and (triple := _TRIPLE.search(self._files.read(file))):
            language = LANGUAGE_OF_ARCHITECTURE.get(triple[1].decode(), language)
        return file, language, BACKEND_OF_LANGUAGE[language]

    def _launch(self, index: int, backend: str, source: int, values: Mapping[str, DefineValue]) -> Launch:
        spec = self._manifest.launch[index]
        keys = spec.for_backend(backend)

        def counts(name: str, expressions: tuple[Expression, ...], least: int = 0) -> tuple[int, ...]:
            with at_key(spec.key(index, backend, name)):
                return tuple(evaluate_count(expression, values, least) for expression in expressions)

        with at_key(spec.key(index, backend, "args")):
            self._check_args(keys.args, values)
        entry = keys.entry or ("main" if backend == "vulkan" else None)
        if entry is None:
            raise KeyedError(f"launch[{index}].entry", "it is missing. Add the name of the kernel's function.")
        if self._sources[backend][index].language == "tvm":
            if keys.parallel is not None:
                raise KeyedError(spec.key(index, backend, "parallel"), "TVM's code starts its own tasks. Remove it.")
            return Launch(source, entry, keys.args, spec=self._describe_tensors(keys.args, values), libs=keys.libs)
        if backend == "cpu":
            tasks = None if keys.parallel is None else counts("parallel", (keys.parallel,))[0]
            if tasks is not None and tasks > MAX_TASKS:
                raise KeyedError(spec.key(index, backend, "parallel"), f"{tasks} is over the limit of {MAX_TASKS}.")
            # Like an empty grid, no tasks means one.
            return Launch(source, entry, keys.args, parallel=1 if tasks == 0 else tasks, libs=keys.libs)

        extents = keys.grid or keys.threads
        if not (extents and keys.block):
            missing = "block" if extents else "threads"
            complaint = f'it is missing, and {backend} needs it. Write threads = ["n"] and block = [64], or such.'
            raise KeyedError(f"launch[{index}].{missing}", complaint)
        padding = (1,) * max(len(extents), len(keys.block))
        block = (counts("block", keys.block, least=1) + padding)[: len(padding)]
        grid = (counts("grid" if keys.grid else "threads", extents) + padding)[: len(padding)]
        if not keys.grid:
            grid = tuple(-(-threads // width) for threads, width in zip(grid, block, strict=True))
        with at_key(spec.key(index, backend, "spec")):
            constants: dict[str, DefineValue] = {
                str(at): define(evaluate(each, values)) for at, each in keys.spec.items()
            }
        shared_bytes = counts("shared_bytes", (keys.shared_bytes,))[0]
        if backend == "vulkan":
            return Launch(source, entry, keys.args, grid, block, spec=constants)
        return Launch(source, entry, keys.args, grid, block, 0 if backend == "opencl" else shared_bytes)

    def _describe_tensors(self, names: tuple[str, ...], values: Mapping[str, DefineValue]) -> dict[str, DefineValue]:
        described: dict[str, DefineValue] = {}
        for name, argument in self._manifest.args.items():
            if name in names and argument.dtype and argument.shape is not None:
                with at_key(f"args.{name}"):
                    shape = tuple(evaluate_count(extent, values) for extent in argument.shape)
                    described |= tensors.describe(name, argument.dtype, shape)
        return described

    def _check_args(self, names: tuple[str, ...], values: Mapping[str, DefineValue]) -> None:
        passable = [*self._manifest.args, *(name for name in self._manifest.size_names if name in values)]
        for name in names:
            if name in passable:
                continue
            if name in values:
                raise ValueError(
                    f"'{name}' is a define, which the kernel sees as a macro. To pass it too, add an "
                    f'argument such as {{ dtype = "int32", value = "{name}" }}.'
                )
            raise ValueError(f"'{name}' is not in [args] or [sizes]. {suggest(name, passable)}")


def _values_of(option: str, flags: tuple[str, ...]) -> list[str]:
    pairs = zip(flags, (*flags[1:], ""), strict=False)
    return [flag.removeprefix(option).strip() or following for flag, following in pairs if flag.startswith(option)]
