"""Reads a SPIR-V module's compute entry points. The numbers are those of the SPIR-V specification.

Specialisation constants are set at launch, so a size that depends on them is a formula over `sID`.
"""

import dataclasses
import functools
import struct
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from kernelfarm.model import vulkan_features
from kernelfarm.model.dtypes import DataType
from kernelfarm.model.expressions import MAX_LENGTH, evaluate_count
from kernelfarm.model.job import DefineValue
from kernelfarm.model.resources import Resources
from kernelfarm.model.tasks import Kernel, Padding, Parameter, ParameterKind, Signature, Specialisation
from kernelfarm.model.text import from_bytes

MAGIC = 0x07230203
_LISTS_ITS_VARIABLES_FROM = 0x10400
# Offsets, strides and a device's limits all have 32 bits.
_MOST_BYTES = 1 << 32
_LARGEST_PADDED_BYTES = 1024


class Op(IntEnum):
    NAME, MEMBER_NAME, EXTENSION, ENTRY_POINT, EXECUTION_MODE, CAPABILITY = 5, 6, 10, 15, 16, 17
    BOOL, INT, FLOAT, VECTOR, MATRIX, ARRAY, RUNTIME_ARRAY, STRUCT, POINTER = 20, 21, 22, 23, 24, 28, 29, 30, 32
    TRUE, CONSTANT, SPEC_TRUE, SPEC_CONSTANT, SPEC_OP = 41, 43, 48, 50, 52
    FUNCTION, FUNCTION_END, FUNCTION_CALL = 54, 56, 57
    VARIABLE, DECORATE, MEMBER_DECORATE, EXECUTION_MODE_ID = 59, 71, 72, 331


_SPEC_ID, _BUFFER_BLOCK, _ROW_MAJOR, _ARRAY_STRIDE, _MATRIX_STRIDE = 1, 3, 4, 6, 7
_BUILT_IN, _BINDING, _SET, _OFFSET = 11, 33, 34, 35
_UNIFORM_CONSTANT, _UNIFORM, _WORKGROUP, _PUSH_CONSTANT, _STORAGE_BUFFER = 0, 2, 4, 9, 12
_BOUND = (_UNIFORM_CONSTANT, _UNIFORM, _STORAGE_BUFFER)
_GL_COMPUTE, _WORKGROUP_SIZE, _LOCAL_SIZE, _LOCAL_SIZE_ID, _COMPOSITE_EXTRACT = 5, 25, 17, 38, 81
_INFIX = {128: "+", 130: "-", 132: "*", 134: "//", 135: "//", 137: "%", 138: "%", 139: "%", 166: "or", 167: "and"}
_INFIX |= {170: "==", 171: "!=", 172: ">", 173: ">", 174: ">=", 175: ">=", 176: "<", 177: "<", 178: "<=", 179: "<="}
_INFIX |= {164: "==", 165: "!=", 194: ">>", 195: ">>", 196: "<<", 197: "|", 199: "&"}
_FORMULAS = {code: f"({{}}{f' {sign} ' if sign.isalpha() else sign}{{}})" for code, sign in _INFIX.items()}
_FORMULAS |= {113: "{}", 114: "{}", 126: "(-{})", 168: "(not {})", 169: "({1} if {0} else {2})", 200: "(-1-{})"}
_FORMULAS[198] = "(({0}|{1})-({0}&{1}))"


class SpirvError(ValueError):
    pass


@dataclass(frozen=True)
class Binding:
    set: int
    number: int
    is_uniform: bool


@dataclass(frozen=True)
class EntryPoint:
    kernel: Kernel
    # In the order that a launch's buffers take them.
    bindings: tuple[Binding, ...]
    push_constants: tuple[Parameter, ...]
    spec_types: dict[int, DataType]


def reflect(binary: bytes) -> list[EntryPoint]:
    if len(binary) < 20 or len(binary) % 4 or struct.unpack_from("<I", binary)[0] != MAGIC:
        raise SpirvError("this is not a little-endian SPIR-V binary")
    try:
        module = _Module(struct.unpack(f"<{len(binary) // 4}I", binary))
        reflection = _Reflection(module)
        return [reflection.describe(*entry) for entry in module.entries]
    except SpirvError:
        raise
    except (LookupError, ValueError, RecursionError, struct.error):
        raise SpirvError("the SPIR-V is malformed; spirv-val can say how") from None


def _string(words: tuple[int, ...]) -> tuple[str, tuple[int, ...]]:
    """Return a literal string, and the words after it."""
    text = struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0]
    return from_bytes(text), words[len(text) // 4 + 1 :]


class _Module:
    """What a module declares, by id. A struct's member goes by the struct's id and its own index."""

    def __init__(self, words: tuple[int, ...]) -> None:
        self.version = words[1]
        self.entries: list[tuple[int, str, tuple[int, ...]]] = []
        # The module's capabilities and extensions.
        self.declared: set[int | str] = set()
        self.names: dict[tuple[int, ...], str] = {}
        self.decorations: dict[tuple[int, ...], dict[int, int]] = defaultdict(dict)
        self.modes: dict[tuple[int, int], tuple[int, ...]] = {}
        self.types: dict[int, tuple[int, ...]] = {}
        # Each value's opcode, type and operands.
        self.values: dict[int, tuple[int, ...]] = {}
        self._begun: list[int] = []
        self._ended: set[int] = set()
        self._called: set[int] = set()
        position = 5
        while position < len(words):
            length, opcode = divmod(words[position], 1 << 16)
            if not 0 < length <= len(words) - position:
                raise SpirvError("the SPIR-V ends in the middle of an instruction")
            self._take(opcode, words[position + 1 : position + length])
            position += length
        if not self._called <= self._ended:
            raise SpirvError("the SPIR-V lacks a function that it uses, as if it had been cut short")

    def _take(self, opcode: int, operands: tuple[int, ...]) -> None:
        if opcode in (Op.NAME, Op.MEMBER_NAME):
            split = 1 + (opcode == Op.MEMBER_NAME)
            self.names[operands[:split]] = _string(operands[split:])[0]
        elif opcode in (Op.DECORATE, Op.MEMBER_DECORATE):
            split = 1 + (opcode == Op.MEMBER_DECORATE)
            self.decorations[operands[:split]][operands[split]] = (*operands[split + 1 :], 1)[0]
        elif opcode == Op.ENTRY_POINT and operands[0] == _GL_COMPUTE:
            self.entries.append((operands[1], *_string(operands[2:])))
            self._called.add(operands[1])
        elif opcode in (Op.EXECUTION_MODE, Op.EXECUTION_MODE_ID):
            self.modes[operands[0], operands[1]] = operands[2:]
        elif opcode == Op.CAPABILITY:
            self.declared.add(operands[0])
        elif opcode == Op.EXTENSION:
            self.declared.add(_string(operands)[0])
        elif Op.BOOL <= opcode <= Op.POINTER:
            self.types[operands[0]] = (opcode, *operands[1:])
        elif Op.TRUE <= opcode <= Op.SPEC_OP or opcode == Op.VARIABLE:
            self.values[operands[1]] = (opcode, operands[0], *operands[2:])
        elif opcode == Op.FUNCTION:
            self._begun.append(operands[1])
        elif opcode == Op.FUNCTION_END:
            self._ended.add(self._begun.pop())
        elif opcode == Op.FUNCTION_CALL:
            self._called.add(operands[2])


class _Sizes:
    """The sizes of a module's types, and the values of its constants."""

    def __init__(self, module: _Module) -> None:
        self._types, self._values, self._decorations = module.types, module.values, module.decorations
        # Types and constants share their parts, so a walk that remembered nothing could take exponential time.
        self.laid_out = functools.cache(self._laid_out)
        self.shared = functools.cache(self._shared)
        self.formula = functools.cache(self._formula)
        specs = {self._decorations[at,][_SPEC_ID]: at for at in self._values if _SPEC_ID in self._decorations[at,]}
        self.spec_types = {number: self.dtype(self._values[at][1]) for number, at in specs.items()}
        self.defaults = {str(number): self._literal(at) for number, at in specs.items()}
        self._default_names = {f"s{number}": value for number, value in self.defaults.items()}

    def of_member(self, block: int, index: int) -> int:
        kind, marks = self._types[block][1 + index], self._decorations[block, index]
        opcode, *operands = self._types[kind]
        if opcode != Op.MATRIX:
            return self.laid_out(kind)
        rows, columns = self._types[operands[0]][2], operands[1]
        return _in_range(marks[_MATRIX_STRIDE] * (rows if _ROW_MAJOR in marks else columns))

    def padding(self, block: int) -> Padding | None:
        """Of a block that is just one array: the bytes of each element that no member covers."""
        _, *members = self._types[block]
        if len(members) != 1 or self._types[members[0]][0] not in (Op.ARRAY, Op.RUNTIME_ARRAY):
            return None
        element, stride = self._types[members[0]][1], self._decorations[members[0],].get(_ARRAY_STRIDE, 0)
        if self._decorations[block, 0].get(_OFFSET) or stride > _LARGEST_PADDED_BYTES:
            return None
        opcode, *parts = self._types[element]
        if opcode == Op.VECTOR:
            spans = [(0, self.laid_out(element))]
        elif opcode == Op.STRUCT:
            spans = [(self._decorations[element, at][_OFFSET], self.of_member(element, at)) for at in range(len(parts))]
        else:
            return None
        unused = tuple(at for at in range(stride) if not any(0 <= at - start < size for start, size in spans))
        return Padding(stride, unused) if unused else None

    def _laid_out(self, kind: int) -> int:
        """The size of a type that has explicit offsets and strides. A struct has no padding at its end."""
        opcode, *operands = self._types[kind]
        if opcode == Op.STRUCT:
            ends = (self._decorations[kind, at][_OFFSET] + self.of_member(kind, at) for at in range(len(operands)))
            return _in_range(max(ends, default=0))
        if opcode == Op.ARRAY:
            count = evaluate_count(self.formula(operands[1]), self._default_names)
            return _in_range(self._decorations[kind,][_ARRAY_STRIDE] * count)
        if opcode == Op.VECTOR:
            return _in_range(operands[1] * self.laid_out(operands[0]))
        return 8 if opcode == Op.POINTER else self.dtype(kind).size_bytes

    def _shared(self, kind: int) -> str:
        """A formula for the size of a type in shared memory, where a driver may add padding of its own."""
        opcode, *operands = self._types[kind]
        if opcode == Op.STRUCT:
            return _sum(map(self.shared, operands))
        if opcode in (Op.ARRAY, Op.VECTOR, Op.MATRIX):
            count = self.formula(operands[1]) if opcode == Op.ARRAY else str(operands[1])
            each = self.shared(operands[0])
            return _bounded(str(int(count) * int(each)) if count.isdigit() and each.isdigit() else f"{count}*{each}")
        return str(self.laid_out(kind))

    def _formula(self, value: int) -> str:
        opcode, _, *operands = self._values[value]
        if _SPEC_ID in self._decorations[value,]:
            return f"s{self._decorations[value,][_SPEC_ID]}"
        if opcode != Op.SPEC_OP:
            return str(self._literal(value))
        if operands[0] == _COMPOSITE_EXTRACT:
            return self.formula(self._values[operands[1]][2 + operands[2]])
        if operands[0] not in _FORMULAS:
            raise SpirvError(f"a size depends on a specialisation constant through opcode {operands[0]}")
        return _bounded(_FORMULAS[operands[0]].format(*map(self.formula, operands[1:])))

    def dtype(self, kind: int) -> DataType:
        opcode, *operands = self._types[kind]
        if opcode == Op.BOOL:
            return DataType("uint32")
        family = "float" if opcode == Op.FLOAT else "int" if operands[1] else "uint"
        return DataType(f"{family}{operands[0]}")

    def _literal(self, value: int) -> DefineValue:
        opcode, kind, *words = self._values[value]
        if opcode not in (Op.CONSTANT, Op.SPEC_CONSTANT):
            return int(opcode in (Op.TRUE, Op.SPEC_TRUE))
        dtype = self.dtype(kind)
        # The protocol's integers are signed.
        return (DataType("int64") if dtype.name == "uint64" else dtype).unpack(struct.pack(f"<{len(words)}I", *words))


class _Variable(NamedTuple):
    id: int
    storage: int
    kind: int


class _Reflection:
    def __init__(self, module: _Module) -> None:
        self._module, self._sizes = module, _Sizes(module)
        self._types, self._names, self._decorations = module.types, module.names, module.decorations
        self._variables = {
            at: _Variable(at, rest[0], module.types[pointer][2])
            for at, (opcode, pointer, *rest) in module.values.items()
            if opcode == Op.VARIABLE and pointer in module.types and rest[0] in (*_BOUND, _PUSH_CONSTANT, _WORKGROUP)
        }
        # A constant that is marked as the block's size overrides every execution mode.
        self._marked_blocks = [
            tuple(parts)
            for at, (opcode, _, *parts) in module.values.items()
            if module.decorations[at,].get(_BUILT_IN) == _WORKGROUP_SIZE and opcode != Op.VARIABLE
        ]

    def describe(self, function: int, name: str, interface: tuple[int, ...]) -> EntryPoint:
        module, sizes = self._module, self._sizes
        # In a module with one entry point, even an unused variable keeps its place among the arguments.
        narrow = len(module.entries) > 1 and module.version >= _LISTS_ITS_VARIABLES_FROM
        own = [self._variables[at] for at in (interface if narrow else self._variables) if at in self._variables]
        bound = self._bindings(each for each in own if each.storage in _BOUND)
        pushed = next((self._push_constants(each.kind) for each in own if each.storage == _PUSH_CONSTANT), [])
        shared_bytes = _sum(sizes.shared(each.kind) for each in own if each.storage == _WORKGROUP)
        kernel = Kernel(
            name,
            name,
            Signature((*bound.values(), *pushed)),
            Resources(shared_bytes=0),
            needs=self._needs(bound, pushed),
            specialisation=Specialisation(sizes.defaults, shared_bytes, self._block(function)),
        )
        return EntryPoint(kernel, tuple(bound), tuple(pushed), sizes.spec_types)

    def _needs(self, bindings: Collection[Binding], pushed: Iterable[Parameter]) -> dict[str, int]:
        return {
            **vulkan_features.needs(self._module.declared),
            "max_spirv_version": self._module.version,
            "max_push_constants_size": max((each.offset_bytes + (each.size_bytes or 0) for each in pushed), default=0),
            "max_per_stage_descriptor_storage_buffer": sum(not binding.is_uniform for binding in bindings),
            "max_bound_descriptor_sets": max((binding.set + 1 for binding in bindings), default=0),
        }

    def _bindings(self, variables: Iterable[_Variable]) -> dict[Binding, Parameter]:
        found: dict[Binding, Parameter] = {}
        for variable, storage, kind in variables:
            marks, is_block = self._decorations[variable,], self._types.get(kind, (0,))[0] == Op.STRUCT
            uniform = storage == _UNIFORM and _BUFFER_BLOCK not in self._decorations[kind,]
            name = self._names.get((variable,)) or self._names.get((kind, 0)) or f"binding {marks.get(_BINDING, 0)}"
            if not is_block:
                parameter = Parameter(name, ParameterKind.UNSUPPORTED)
            elif uniform:
                parameter = Parameter(name, ParameterKind.UNIFORM, self._sizes.laid_out(kind))
            else:
                parameter = Parameter(name, ParameterKind.POINTER, padding=self._sizes.padding(kind))
            # Aliases of one binding are one argument, and one of them may use what is padding to another.
            binding = Binding(marks.get(_SET, 0), marks.get(_BINDING, 0), uniform)
            if found.setdefault(binding, parameter).padding != parameter.padding:
                found[binding] = dataclasses.replace(found[binding], padding=None)
        return dict(sorted(found.items(), key=lambda item: (item[0].set, item[0].number)))

    def _push_constants(self, block: int) -> list[Parameter]:
        _, *members = self._types[block]
        offsets = [self._decorations[block, index][_OFFSET] for index in range(len(members))]
        if offsets == [0] and self._types[members[0]][0] == Op.STRUCT:  # a block that only wraps a header's struct
            return self._push_constants(members[0])
        kinds: dict[int, ParameterKind] = {Op.INT: ParameterKind.INTEGER, Op.FLOAT: ParameterKind.FLOAT}
        return [
            Parameter(
                self._names.get((block, index), f"push constant {index}"),
                kinds.get(self._types[member][0], ParameterKind.OTHER),
                self._sizes.of_member(block, index),
                offsets[index],
                self._sizes.dtype(member).name if self._types[member][0] in kinds else "",
            )
            for index, member in enumerate(members)
        ]

    def _block(self, function: int) -> tuple[str, ...]:
        modes = self._module.modes
        ids = self._marked_blocks[0] if self._marked_blocks else modes.get((function, _LOCAL_SIZE_ID))
        x, y, z = map(self._sizes.formula, ids) if ids else map(str, modes[function, _LOCAL_SIZE])
        return x, y, z


def _sum(formulas: Iterable[str]) -> str:
    """Plain numbers are summed here, to keep the formula under the limit on an expression's length."""
    terms = list(formulas)
    known, unknown = sum(int(term) for term in terms if term.isdigit()), [term for term in terms if not term.isdigit()]
    return _bounded(f"({'+'.join(unknown)}+{known})" if unknown else str(known))


def _in_range(size_bytes: int) -> int:
    if size_bytes > _MOST_BYTES:
        raise SpirvError(f"a uniform buffer or a push constant has over {_MOST_BYTES} bytes")
    return size_bytes


def _bounded(formula: str) -> str:
    if len(formula) > MAX_LENGTH:
        raise SpirvError("a size is too intricate a function of the specialisation constants")
    return formula
