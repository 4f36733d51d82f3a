"""What the CUDA and ROCm compilers share."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import Kernel
from kernelfarm.worker.compiling import Compilation

# Run-time compilers have no host headers, though ordinary sources include these. Both build in the
# functions that they declare.
_BUILT_IN = "math.h cmath stdio.h cstdio stdlib.h cstdlib stddef.h cstddef string.h assert.h cassert"
_FLOAT_LIMITS = """#pragma once
#define FLT_MAX 3.40282347e+38F
#define FLT_MIN 1.17549435e-38F
#define FLT_EPSILON 1.19209290e-7F
#define DBL_MAX 1.7976931348623157e+308
#define DBL_EPSILON 2.2204460492503131e-16
"""
STAND_IN_HEADERS = {**dict.fromkeys(_BUILT_IN.split(), ""), **dict.fromkeys(("float.h", "cfloat"), _FLOAT_LIMITS)}


def preprocessor_flags(compilation: Compilation, stand_ins: Mapping[str, str], system: Sequence[str] = ()) -> list[str]:
    stand_in_folder, source = compilation.output / "include", compilation.request.source
    for name, text in stand_ins.items():
        (stand_in_folder / name).parent.mkdir(parents=True, exist_ok=True)
        (stand_in_folder / name).write_text(text)
    own = [compilation.folder / folder for folder in (str(Path(source.path).parent), *source.include_dirs)]
    macros = [f"-D{name}={value}" for name, value in compilation.macros.items()]
    return [*macros, *(f"-I{folder}" for folder in (*own, stand_in_folder, *system))]


def chip_of(compilation: Compilation, attribute: str, example: str) -> str:
    if not (chip := compilation.target.text(attribute)):
        raise TaskFailedError(Status.INVALID, f"the target names no chip. Add one, such as -{attribute}={example}.")
    return chip


def name_templates(kernels: Sequence[Kernel], symbols: Mapping[str, str]) -> tuple[Kernel, ...]:
    names = {symbol: name for name, symbol in symbols.items()}
    return tuple(dataclasses.replace(kernel, name=names.get(kernel.symbol, kernel.name)) for kernel in kernels)


def too_much_shared_memory(compilation: Compilation, asked: int, limit: int, remedy: str = "") -> TaskFailedError:
    """These compilers refuse such a kernel before the verifier can."""
    amounts = f"{asked} bytes of static shared memory, but the limit is {limit}"
    return TaskFailedError(Status.INVALID, f"{compilation.path} has {amounts} on '{compilation.target}'.{remedy}")
