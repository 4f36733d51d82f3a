"""C and C++, through the system's compilers: $CC and $CXX, or else cc and c++, and cross-compilers."""

import functools
import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from kernelfarm.model.entries import matching
from kernelfarm.model.job import Instrument, Source
from kernelfarm.model.languages import CODE_START, language_of
from kernelfarm.model.profile import Remark
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.target import Target
from kernelfarm.model.tasks import BuildRequest, Product, Toolchain
from kernelfarm.model.text import from_bytes
from kernelfarm.worker.compiling import Compilation
from kernelfarm.worker.headers import Headers
from kernelfarm_builder.binaries.cpu_object import ObjectFile
from kernelfarm_builder.compilers import programs, remarks
from kernelfarm_builder.compilers.units import POINTERS_BEGIN, Pointers, Units
from kernelfarm_builder.llvm_machine import FUNCTION_ALIGNMENT, create_machine

# The variable that names the host's compiler, its default, and how a cross-compiler's name ends.
_COMMANDS = {"c": ("CC", "cc", "gcc"), "c++": ("CXX", "c++", "g++")}
_CROSS_ARCHITECTURES = ("aarch64", "x86_64")
_DEFAULT_FLAGS = (
    *("-O3", "-fPIC", "-fno-semantic-interposition", "-ffunction-sections"),
    *("-Wunknown-pragmas", "-fdiagnostics-color=never"),
)
# Debug information gives the verifier each kernel's signature, and changes no code.
_REQUIRED_FLAGS = ("-g", "-fno-lto")
# The last two keep the user's function in the stack of a fault that is in libc.
_SANITIZERS = (
    *("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-D_GLIBCXX_SANITIZE_VECTOR"),
    *("-fno-omit-frame-pointer", "-fno-optimize-sibling-calls"),
)
# The device's host has the sanitizers' libraries, so clang needs none of its own.
_WITHOUT_CLANGS_RUNTIME = ("-fno-sanitize-link-runtime", "-Qunused-arguments")
# The lines that take the entries' addresses must compile under a user's -Werror. The first two silence unknown names.
_IGNORED_WARNINGS = (
    *("pragmas", "unknown-warning-option", "redundant-decls"),
    *("missing-variable-declarations", "deprecated-declarations"),
)
# Each function begins a cache line, so its speed doesn't depend on the length of those before it. The gap keeps code
# away from the offset 0, where the linker leaves the debug information of what it has dropped.
_LINKER_SCRIPT = f"""SECTIONS {{
  .text.all 0 : SUBALIGN({FUNCTION_ALIGNMENT}) {{ {CODE_START} = .; . += {FUNCTION_ALIGNMENT}; *(.text .text.*) }}
}} INSERT BEFORE .text;
"""
_DEBUG_SECTION = re.compile(r"^\t\.section\t\.debug_.*?(?=^\t\.(?:section|text|data)\b|\Z)", re.MULTILINE | re.DOTALL)
_DEBUG_LINE = re.compile(
    r"^(?:\t\.(?:loc|file|cfi_\w+)\b.*|\.L(?:VL|BB|BE|BI|FB|FE|tmp|text|etext)\d+:)\n", re.MULTILINE
)


class _Unit(NamedTuple):
    binary: bytes
    assembly: str
    log: str


@functools.cache
def _installed(language: str) -> dict[Toolchain, tuple[str, ...]]:
    """Return one compiler's command for each architecture."""
    variable, default, ending = _COMMANDS[language]
    found: dict[Toolchain, tuple[str, ...]] = {}
    crossing = [f"{each}-linux-gnu-{ending}" for each in _CROSS_ARCHITECTURES if each != os.uname().machine]
    for command in (tuple(shlex.split(line)) for line in (os.environ.get(variable) or default, *crossing)):
        if (version := programs.version(command)) and not (triple := programs.run(*command, "-dumpmachine")).returncode:
            machine = triple.stdout.partition("-")[0]
            if not any(each.builds(language, machine) for each in found):
                found[Toolchain(language, " ".join([version.splitlines()[0], *command[1:]]), machine)] = command
    return found


def toolchains() -> list[Toolchain]:
    return [toolchain for language in _COMMANDS for toolchain in _installed(language)]


def _choose(request: BuildRequest) -> tuple[Toolchain, tuple[str, ...]]:
    for toolchain, command in _installed(request.source.language).items():
        if toolchain.builds(request.source.language, request.machine):
            return toolchain, command
    raise TaskFailedError(Status.LOST, f"its compiler for {request.source.language} has gone")


def fingerprint(request: BuildRequest) -> str:
    toolchain, command = _choose(request)
    return f"{toolchain.compiler} {programs.fingerprint(command)}"


def build(compilation: Compilation) -> Product:
    toolchain, command = _choose(compilation.request)
    tuning, notes = _target_flags(command, compilation.request.target)
    compiler = _Compiler(compilation, (*command, *_DEFAULT_FLAGS, *tuning), _flags_of_instrument(compilation, command))
    folders = programs.search_folders(*command, "-x", toolchain.language)
    Headers(compilation, folders).write_shims(compilation.output / "kf_shims")
    units = Units(compilation, compiler.compile)
    objects = [ObjectFile(unit.binary) for unit in units.compiled]
    found = [kernel for each in objects for kernel in each.kernels(units.pointers)]
    kernels = units.name_kernels(found, {name: name for name in units.pointers})
    request = compilation.request
    roots = [kernel.symbol for entry in request.entries for kernel in matching(entry, kernels, request.defines)]
    suffix, binary = compiler.link(objects, roots) if roots else (".o", objects[0].binary)
    listing = _DEBUG_LINE.sub("", _DEBUG_SECTION.sub("", "".join(unit.assembly for unit in units.compiled)))
    artifacts = compilation.artifact(suffix, binary), compilation.artifact(".s", listing.encode())
    log, said = notes + "".join(unit.log for unit in units.compiled), list[Remark]()
    if request.source.instrument == Instrument.PROFILER:
        log, said = remarks.split(log)
    return Product(toolchain.compiler, artifacts, kernels, compilation.tidy(log), remarks=tuple(said))


def _flags_of_instrument(compilation: Compilation, compiler: tuple[str, ...]) -> tuple[str, ...]:
    match compilation.request.source.instrument:
        case Instrument.SANITIZER:
            return _SANITIZERS + (_WITHOUT_CLANGS_RUNTIME if _accepts(compiler, *_WITHOUT_CLANGS_RUNTIME) else ())
        case Instrument.PROFILER:
            return next((flags for flags in remarks.FLAGS if _accepts(compiler, *flags)), ())
    return ()


def _accepts(compiler: tuple[str, ...], *flags: str) -> bool:
    return programs.run(*compiler, *flags, "-E", "-x", "c", os.devnull).returncode == 0


class _Compiler:
    def __init__(self, compilation: Compilation, command: tuple[str, ...], last_flags: tuple[str, ...]) -> None:
        """`last_flags` come after the user's, which therefore can't undo them."""
        self._last_flags = last_flags
        self._compilation, self._source, self._output = compilation, compilation.request.source, compilation.output
        self._run = functools.partial(programs.run_step, compilation, *command)

    def compile(self, path: str, pointers: Pointers) -> _Unit:
        compilation, source = self._compilation, self._source
        assembly, binary, depfile = (self._output / f"unit.{suffix}" for suffix in "sod")
        language = source.language if len(compilation.units) == 1 else language_of(path) or source.language
        with compilation.appending(path, self._define_pointers(pointers, language)):
            log = self._run(
                *(f"-D{name}={value}" for name, value in compilation.macros.items()),
                *(f"-I{folder}" for folder in source.include_dirs),
                *_flags_for(language, source),
                *self._last_flags,
                *(f"-I{self._output / 'kf_shims'}", *_REQUIRED_FLAGS, f"-fdebug-prefix-map={compilation.folder}=."),
                *(f"-fdebug-prefix-map={self._output}=.", "-MD", "-MF", depfile, "-S", "-o", assembly, "-x", language),
                f"./{path}" if path.startswith(("-", "@")) else path,
            )
        if not assembly.exists():
            raise compilation.error(f"{path}: with the flags {shlex.join(source.flags)} no code is written.")
        compilation.dependencies.note_depfile(depfile, compilation.folder)
        self._run("-w", "-c", assembly, "-o", binary)
        return _Unit(binary.read_bytes(), from_bytes(assembly.read_bytes()), log)

    def _define_pointers(self, pointers: Pointers, language: str) -> str:
        lines = []
        kept = '__attribute__((used, visibility("default"), section(".data.rel.ro.entries")))'
        for name, entry in pointers.items():
            if language == "c++":
                # C++03 has no auto, and GCC's __typeof__ doesn't instantiate a template.
                kind = "auto" if "<" in entry else f"__typeof__(&{entry})"
                lines.append(f'extern "C" {{ {kept} {kind} {name} = &{entry}; }}')
            else:
                # An extern declaration makes the compiler emit a C99 inline function.
                if not self._source.linked:  # with several files, each would then define the function
                    lines.append(f"extern __typeof__({entry}) {entry};")
                lines.append(f"{kept} __typeof__(&{entry}) {name} = &{entry};")
            # This fails to compile if the entry is a variable, since only a function can be dereferenced without end.
            lines.append(f"typedef __typeof__(*****{name}) {name}_is_a_function;")
        quiet = "".join(f'\n#pragma GCC diagnostic ignored "-W{each}"' for each in _IGNORED_WARNINGS)
        # A file may include itself, and the pointers must be defined only once.
        return f"\n\n#if !__INCLUDE_LEVEL__{quiet}{POINTERS_BEGIN}{' '.join(lines)}\n#endif\n" if lines else ""

    def link(self, objects: list[ObjectFile], roots: list[str]) -> tuple[str, bytes]:
        """Return the binary and its suffix. What no entry uses is dropped: main() may need files that aren't here."""
        paths = [self._compilation.unit_path(number, ".o") for number in range(len(objects))]
        for path, each in zip(paths, objects, strict=True):
            path.write_bytes(each.binary)
        archives = [Path(path).absolute() for path in self._source.linked if path not in self._compilation.units]
        linked, script = self._output / "linked.o", self._output / "code.ld"
        script.write_text(_LINKER_SCRIPT)
        options = "--gc-sections", "--force-group-allocation", *(f"-u,{symbol}" for symbol in (*roots, CODE_START))
        self._run(
            "-r", "-nostdlib", *(f"-Wl,{each}" for each in options), "-T", script, *paths, *archives, "-o", linked
        )
        whole = ObjectFile(linked.read_bytes())
        if not whole.needs_dynamic_loader():
            return ".o", whole.binary
        self._run("-shared", linked, "-o", self._output / "linked.so", *self._source.flags, *self._last_flags, "-lm")
        return ".so", (self._output / "linked.so").read_bytes()


def _flags_for(language: str, source: Source) -> list[str]:
    """Where C and C++ are built together, each gets only its own -std, since clang refuses the other's."""
    other = [flag for flag in source.flags if flag.startswith("-std=") and ("++" in flag) != (language == "c++")]
    return [flag for flag in source.flags if not (source.linked and flag in other)]


@functools.cache
def _target_flags(compiler: tuple[str, ...], target_text: str) -> tuple[list[str], str]:
    """Return the flags for a target's CPU that this compiler knows, which may be older than the CPU."""
    target = Target.parse(target_text)
    cpu, x86 = target.text("mcpu"), target.architecture == "x86_64"
    flags = [f"-march={cpu}" if x86 else f"-mcpu={cpu}"] if cpu not in ("", "generic") else []
    if x86:
        features = filter(None, target.text("mattr").split(","))
        flags += [f"-mno-{each[1:]}" if each.startswith("-") else f"-m{each.lstrip('+')}" for each in features]

    if _accepts(compiler, *flags):
        return flags, ""
    create_machine(target.text("mtriple"), cpu, target.text("mattr")).close()  # raises if a name is misspelt
    known = [flag for flag in flags if _accepts(compiler, flag)]
    unknown = [flag for flag in flags if flag not in known and not flag.startswith("-mno-")]
    return known, f"note: {compiler[0]} doesn't know {' '.join(unknown)}, and built without.\n" if unknown else ""
