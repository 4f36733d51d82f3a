"""Compiles each of a source's files, and has the compiler itself resolve the entries' names.

A compiler emits a template's instance, or a static function, only if something uses it. So a line that takes each
entry's address is added to a file. The name then resolves as in the user's own code, with macros and default arguments.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar

from kernelfarm.model.entries import matching
from kernelfarm.model.languages import ENTRY_POINTER
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import Kernel
from kernelfarm.worker.compiling import Compilation

T = TypeVar("T")
# Entries, by the name of the pointer that is to hold each one's address.
Pointers = Mapping[str, str]
# Begins the added lines, so that a message about them names the manifest and not the user's file.
POINTERS_BEGIN = '\n\n#line 1 "the manifest\'s entry"\n'


class Units(Generic[T]):
    def __init__(self, compilation: Compilation, compile_one: Callable[[str, Pointers], T]) -> None:
        """`compile_one` takes a file's path. Each entry goes to the first file in which it compiles."""
        self._compilation, self._compile_one = compilation, compile_one
        named = [entry for entry in compilation.request.entries if not entry.startswith("_Z")]
        self.pointers = {f"{ENTRY_POINTER}{number}": entry for number, entry in enumerate(named)}
        self._pending = dict(self.pointers)
        self._errors: dict[str, list[TaskFailedError]] = {}
        self.compiled = list(map(self._compile, compilation.units))

    def name_kernels(self, kernels: Sequence[Kernel], symbols: Mapping[str, str]) -> tuple[Kernel, ...]:
        """Name kernels after the entries that resolved to them. `symbols` maps each pointer to its kernel's symbol."""
        by_symbol = {kernel.symbol: kernel for kernel in kernels}
        found = {self.pointers[name]: by_symbol[symbol] for name, symbol in symbols.items() if symbol in by_symbol}
        named = [dataclasses.replace(kernel, name=entry) for entry, kernel in found.items()]
        others = [each for each in kernels if each.name not in found and not each.symbol.startswith(ENTRY_POINTER)]
        # The verifier explains a plain name that is misspelt or overloaded. Only the compiler can explain a template.
        for entry in self._pending.values():
            if "<" in entry and not matching(entry, others, self._compilation.request.defines):
                raise self.error_for(entry)
        return (*named, *others)

    def error_for(self, entry: str) -> TaskFailedError:
        """Return what the compiler said of an entry that it found in no file."""
        return max(self._errors[entry], key=lambda error: len(error.message))

    def _compile(self, path: str) -> T:
        wanted, taken = dict(self._pending), dict[str, str]()
        if (made := self._try(path, wanted)) is not None:
            self._pending.clear()
            return made
        made = self._compile_one(path, {})  # any error now is the file's own
        for name, entry in wanted.items() if len(wanted) > 1 else ():
            if (with_it := self._try(path, taken | {name: entry})) is not None:
                made, taken[name] = with_it, self._pending.pop(name)
        return made

    def _try(self, path: str, pointers: Pointers) -> T | None:
        try:
            return self._compile_one(path, {name: self._compilation.spell(entry) for name, entry in pointers.items()})
        except TaskFailedError as error:
            if error.status != Status.COMPILE_ERROR or not pointers:
                raise
            for entry in pointers.values():
                self._errors.setdefault(entry, []).append(error)
            return None
