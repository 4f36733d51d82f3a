"""What the CUDA and ROCm compilers share."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kernelfarm.model.languages import REMEDIES
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import Product, Toolchain
from kernelfarm.worker.compiling import Compilation
from kernelfarm.worker.headers import Headers
from kernelfarm_builder.compilers.units import POINTERS_BEGIN, Pointers

MAIN = "kf_main.cu"


class Compiler(NamedTuple):
    """One of a language's two compilers."""

    # As a manifest names it.
    key: str
    toolchains: Callable[[], list[Toolchain]]
    build: Callable[[Compilation], Product]


def offer(language: str, compilers: Sequence[Compiler]) -> list[Toolchain]:
    """List each compiler twice, since a build may ask for it by the compiler's name or by the language's."""
    found = [toolchain for compiler in compilers for toolchain in compiler.toolchains()]
    return [*found, *(Toolchain(language, each.compiler, each.machine) for each in found)]


def build_with_either(compilation: Compilation, run_time: Compiler, full: Compiler) -> Product:
    """Try the quicker run-time compiler, which takes only one file of device code, and then the full compiler."""
    request = compilation.request

    def is_usable(compiler: Compiler) -> bool:
        is_allowed = request.source.compiler in ("", compiler.key)
        return is_allowed and any(each.builds(compiler.key, request.machine) for each in compiler.toolchains())

    try:
        if len(compilation.units) > 1:
            raise compilation.error(f"{compilation.path}: only {full.key} builds several files together.")
        if is_usable(run_time):
            return run_time.build(compilation)
        raise TaskFailedError(Status.LOST, f"its compiler for {request.source.toolchain} has gone")
    except TaskFailedError as error:
        if not is_usable(full):
            if error.status == Status.COMPILE_ERROR and not request.source.compiler:
                lack = f"This builder has no {full.key}, which host code and most libraries need. {REMEDIES[full.key]}"
                raise TaskFailedError(error.status, f"{error.message}\n{lack}") from None
            raise
    return full.build(compilation)


class Preprocessing:
    """One compiler's view of the macros and headers.

    Every GPU compiler includes its own headers before the source, and a -D could break them. So the compiler is given
    a main file, which defines the user's macros and then includes the user's file.
    """

    def __init__(
        self,
        compilation: Compilation,
        name: str,
        stand_ins: Mapping[str, str],
        own_folders: Sequence[str],
        implicit: Sequence[str] = (),
        *,
        has_push_macro: bool = True,
    ) -> None:
        self._compilation = compilation
        self._shims, self._stand_ins = compilation.output / f"kf_shims_{name}", compilation.output / f"{name}-include"
        for header, text in stand_ins.items():
            (self._stand_ins / header).parent.mkdir(parents=True, exist_ok=True)
            (self._stand_ins / header).write_text(text)
        self.headers = headers = Headers(compilation, [str(self._stand_ins), *own_folders], implicit)
        headers.write_shims(self._shims, has_push_macro=has_push_macro)
        self._private = headers.private_defines

    def options(self, *, only_dash_i: bool = False) -> list[str]:
        """Run-time compilers have only -I. The source's own folder comes last, so that it shadows nothing."""
        compilation, flags = self._compilation, self._compilation.flags
        options = [f"-D{name}={value}" for name, value in compilation.macros.items() if name not in self._private]
        options += [option + value for option, value in flags.preprocessor if option in ("-D", "-U")]
        folders = [("-I", folder) for folder in compilation.request.source.include_dirs]
        folders += [each for each in flags.preprocessor if each[0] in ("-I", "-iquote")]
        folders += [("-I", str(self._shims)), *(each for each in flags.preprocessor if each[1] in flags.system_folders)]
        folders.append(("-isystem", str(self._stand_ins)))
        if only_dash_i:
            folders.append(("-I", str(Path(compilation.path).parent)))
            return [*options, *(f"-I{compilation.folder / folder}" for _, folder in folders)]
        return [*options, *(word for pair in folders for word in pair)]

    def write_main(self, path: str, pointers: Pointers | None = None) -> str:
        """Write MAIN beside the manifest, and return its text."""
        taken = " ".join(f"__device__ void *{name} = (void *)&{entry};" for name, entry in (pointers or {}).items())
        return self.write_main_around(path, "", POINTERS_BEGIN + taken if taken else "")

    def write_main_around(self, path: str, before: str, after: str) -> str:
        compilation = self._compilation
        lines = [f"#define {name} {compilation.macros[name]}" for name in self._private]
        lines += [f'#include "{name}"' for name in (*compilation.flags.forced_headers, path)]
        text = before + "\n".join(lines) + after + "\n"
        (compilation.folder / MAIN).write_bytes(os.fsencode(text))
        return text


def tidy(compilation: Compilation, log: str, path: str) -> str:
    return compilation.tidy(log).replace(MAIN, path)


def chip_of(compilation: Compilation, attribute: str, example: str) -> str:
    if not (chip := compilation.target.text(attribute)):
        raise TaskFailedError(Status.INVALID, f"the target names no chip. Add one, such as -{attribute}={example}.")
    return chip


def too_much_shared_memory(compilation: Compilation, asked: int, limit: int, remedy: str = "") -> TaskFailedError:
    """Word a compiler's refusal of too much shared memory as the verifier would."""
    amounts = f"{asked} bytes of static shared memory, but the limit is {limit}"
    return TaskFailedError(Status.INVALID, f"{compilation.path} has {amounts} on '{compilation.target}'.{remedy}")
