"""Whether a launch's arguments fit a kernel's parameters."""

from collections.abc import Sequence

from kernelfarm.model.backends import REGISTRY
from kernelfarm.model.dtypes import DataType, Member
from kernelfarm.model.job import Argument, Launch, Role
from kernelfarm.model.tasks import Kernel, Parameter, ParameterKind

POINTER_BYTES = 8
_BY_VALUE = (ParameterKind.INTEGER, ParameterKind.FLOAT, ParameterKind.OTHER)
_TASK_ARGUMENTS = (
    Argument("the task's index", Role.SCALAR, DataType("int32")),
    Argument("the task count", Role.SCALAR, DataType("int32")),
)


def find_misfit(launch: Launch, kernel: Kernel, arguments: Sequence[Argument], backend: str) -> str | None:
    """Say what is wrong, or return None."""
    for argument in arguments:
        if argument.role == Role.LOCAL and not REGISTRY[backend].takes_local_memory:
            return (
                f"'{argument.name}' is OpenCL local memory, which {backend} can't be given. "
                f"Set other args under [launch.{backend}]."
            )
    if kernel.signature is None:
        return None
    parameters, arguments = kernel.signature.parameters, in_parameter_order(launch, arguments, backend)
    if REGISTRY[backend].has_push_constants:
        pushed = [each for each in parameters if each.kind in _BY_VALUE]
        if is_whole_block(pushed, [each for each in arguments if not each.is_buffer]):
            if misfit := _find_block_misfit(launch, pushed, arguments[-1], backend):
                return misfit
            parameters, arguments = parameters[: -len(pushed)], arguments[:-1]
    if len(parameters) != len(arguments):
        return (
            f"'{launch.entry}' takes {len(parameters)} arguments ({_names(parameters)}), "
            f"but the launch passes {len(arguments)} ({_names(arguments)}).{_left_out(parameters, arguments)}"
        )
    for position, (parameter, argument) in enumerate(zip(parameters, arguments, strict=True), 1):
        if not _fits(argument, parameter, backend):
            return (
                f"argument {position} of '{launch.entry}' ({parameter.name}) is "
                f"{_describe_parameter(parameter)}, but the launch passes '{argument.name}', "
                f"{_describe_argument(argument)}. {_remedy(launch, parameter, backend)}"
            )
    return None


def in_parameter_order(launch: Launch, arguments: Sequence[Argument], backend: str) -> list[Argument]:
    if REGISTRY[backend].has_push_constants:
        return sorted(arguments, key=lambda argument: not argument.is_buffer)
    return [*arguments, *_TASK_ARGUMENTS * (launch.parallel is not None)]


def is_whole_block(pushed: Sequence[Parameter], scalars: Sequence[Argument]) -> bool:
    """Whether a launch passes a shader's push constants as one struct, as a host program would."""
    is_one_struct = len(scalars) == 1 and scalars[0].dtype.name == "struct"
    return is_one_struct and [each.kind for each in pushed] not in ([], [ParameterKind.OTHER])


def _find_block_misfit(launch: Launch, pushed: Sequence[Parameter], block: Argument, backend: str) -> str | None:
    """Members that the shader doesn't have are padding."""
    members = dict(zip(block.dtype.offsets, map(_as_argument, block.dtype.members), strict=True))
    offsets = {member.name: offset for offset, member in members.items()}
    for parameter in pushed:
        member = members.get(parameter.offset_bytes)
        if offsets.get(parameter.name, parameter.offset_bytes) != parameter.offset_bytes:
            found = f"has it at offset {offsets[parameter.name]}"
        elif member is None:
            found = "has no member that begins there"
        elif not _fits(member, parameter, backend):
            found = f"has '{member.name}' there, {_describe_argument(member)}"
        else:
            continue
        return (
            f"the push constant '{parameter.name}' of '{launch.entry}' is {_describe_parameter(parameter)} at "
            f"offset {parameter.offset_bytes}, but the struct '{block.name}' {found}. Give the struct the block's "
            "layout, with members for any padding, or pass each push constant as an argument of its own."
        )
    return None


def _as_argument(member: Member) -> Argument:
    return Argument(member.name, Role.SCALAR, DataType("array", (member,)) if member.count else member.dtype)


def _remedy(launch: Launch, parameter: Parameter, backend: str) -> str:
    if parameter.kind == ParameterKind.UNSUPPORTED:
        if REGISTRY[backend].host_compiler and not launch.grid:
            return "A host function can take pointers, numbers and plain structs, by value or by const reference."
        return REGISTRY[backend].parameter_remedy
    return "Check the order of args, and each dtype."


def _names(items: Sequence[Parameter] | Sequence[Argument]) -> str:
    return ", ".join(item.name for item in items)


def _left_out(parameters: Sequence[Parameter], arguments: Sequence[Argument]) -> str:
    """Name the missing arguments, which is possible when the manifest uses the kernel's own names."""
    passed = {argument.name for argument in arguments}
    lacking = [parameter for parameter in parameters if parameter.name not in passed]
    return f" It lacks {_names(lacking)}." if len(lacking) == len(parameters) - len(arguments) else ""


def _fits(argument: Argument, parameter: Parameter, backend: str) -> bool:
    if parameter.kind == ParameterKind.UNTYPED:
        return parameter.size_bytes == (POINTER_BYTES if argument.is_buffer else argument.size_bytes)
    if parameter.kind == ParameterKind.UNIFORM:
        return argument.is_buffer and argument.size_bytes >= (parameter.size_bytes or 0)
    if argument.is_buffer:
        return parameter.kind == ParameterKind.POINTER
    if argument.role == Role.LOCAL:
        return parameter.kind == ParameterKind.LOCAL
    if parameter.kind == ParameterKind.POINTER:
        is_null = argument.dtype.is_integer and argument.value == bytes(POINTER_BYTES)
        return is_null and REGISTRY[backend].takes_null_pointers
    kinds = {
        # Most languages have no 8-bit float, so kernels take its bits.
        ParameterKind.INTEGER: argument.dtype.is_integer or argument.dtype.is_small_float,
        ParameterKind.FLOAT: argument.dtype.is_float,
        ParameterKind.OTHER: True,
    }
    sizes = [None, opencl_bytes(argument.dtype) if REGISTRY[backend].pads_vectors else argument.size_bytes]
    if REGISTRY[backend].has_push_constants:  # SPIR-V doesn't count the padding at the end of a value
        sizes.append(_unpadded_bytes(argument.dtype))
    return kinds.get(parameter.kind, False) and parameter.size_bytes in sizes


def opencl_bytes(dtype: DataType) -> int:
    """In OpenCL, a vector of three is passed as one of four."""
    return dtype.size_bytes // 3 * 4 if dtype.as_array[1] == (3,) else dtype.size_bytes


def _unpadded_bytes(dtype: DataType) -> int:
    if not dtype.members:
        return dtype.size_bytes
    last = dtype.members[-1]
    return dtype.offsets[-1] + (last.size_bytes if last.count else _unpadded_bytes(last.dtype))


def _describe_parameter(parameter: Parameter) -> str:
    size = f" of {parameter.size_bytes} bytes" if parameter.size_bytes else ""
    return {
        ParameterKind.POINTER: "a pointer",
        ParameterKind.LOCAL: "local memory",
        ParameterKind.INTEGER: f"an integer{size}",
        ParameterKind.FLOAT: f"a floating-point number{size}",
        ParameterKind.OTHER: f"a value{size}",
        ParameterKind.UNTYPED: f"something{size}",
        ParameterKind.UNIFORM: f"a uniform buffer{size}",
        ParameterKind.UNSUPPORTED: "of a type that kernelfarm can't pass",
    }[parameter.kind]


def _describe_argument(argument: Argument) -> str:
    if argument.role == Role.SCALAR:
        return f"{_describe_dtype(argument.dtype)} of {argument.size_bytes} bytes"
    return f"a buffer of {argument.size_bytes} bytes" if argument.is_buffer else "local memory"


def _describe_dtype(dtype: DataType) -> str:
    if dtype.is_vector:
        element, (lanes,) = dtype.as_array
        return f"a {element.name}x{lanes}"
    return {"struct": "a struct", "array": "an array"}.get(dtype.name, f"a scalar {dtype.name}")
