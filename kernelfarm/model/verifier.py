"""Checks a job against its target before compiling, and against its binaries afterwards."""

import dataclasses
import math
from collections.abc import Sequence

from kernelfarm.model import conversions, signatures
from kernelfarm.model.device import Device
from kernelfarm.model.dtypes import round_up
from kernelfarm.model.entries import find_kernel
from kernelfarm.model.errors import suggest
from kernelfarm.model.expressions import ExpressionError, evaluate_count
from kernelfarm.model.job import Argument, Job, Launch, Program, Role
from kernelfarm.model.occupancy import with_occupancy
from kernelfarm.model.resources import Resources
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.target import Target, compute_capability
from kernelfarm.model.target_kinds import ATTRIBUTES
from kernelfarm.model.tasks import Entry, Kernel, Padding, ParameterKind, Product

# NVIDIA's GPUs give each warp its registers in units of this many, and count a block's warps in fours, one
# for each partition of a multiprocessor (cuda_occupancy.h).
_REGISTER_UNIT, _WARP_UNIT = 256, 4
# Only 8 blocks are portable. The device server opts in to more, which an H100 or a B200 has.
_FIRST_WITH_CLUSTERS, _LARGEST_CLUSTER = 90, 16
_NEEDS = {
    "max_push_constants_size": "bytes of push constants",
    "max_per_stage_descriptor_storage_buffer": "storage buffers",
    "max_bound_descriptor_sets": "descriptor sets",
    "max_spirv_version": "as its SPIR-V version",
}
_BUFFER_LIMITS = {
    ("opencl", ParameterKind.UNIFORM): ("__constant", "max_constant_buffer_size"),
    ("vulkan", ParameterKind.UNIFORM): ("uniform", "max_uniform_buffer_range"),
    ("vulkan", ParameterKind.POINTER): ("storage", "max_storage_buffer_range"),
}


def verify_geometry(program: Program, target: Target) -> None:
    # Only the binary tells whether a kernel may use the lifted limit, and it then gives its own.
    is_lifted = target.limit("max_reqd_work_group_size") is not None
    for launch in program.launches:
        for attribute in ("max_reqd_work_group_size",) if is_lifted else ("max_num_threads", "max_threads_per_block"):
            _at_most(launch, math.prod(launch.block), "threads in a block", target, attribute)
        for axis, blocks, width in zip("xyz", launch.launched_grid, launch.block, strict=False):
            _at_most(launch, width, f"threads along a block's {axis}", target, f"max_block_size_{axis}")
            _at_most(launch, blocks, f"blocks along {axis}", target, f"max_grid_size_{axis}")
            _at_most(launch, blocks * width, f"threads along {axis}", target, "max_threads_per_axis")
        _at_most(launch, len(launch.args), "arguments", target, "max_function_args")


def verify_memory(job: Job, device: Device) -> None:
    for buffer in job.buffers:
        if buffer.size_bytes > device.max_buffer_bytes:
            raise _invalid(
                f"'{buffer.name}' needs {buffer.size_bytes} bytes, but the largest buffer on "
                f"{device.name} is {device.max_buffer_bytes} bytes. Use smaller sizes."
            )
    # A buffer that is restored between passes has a spare copy.
    total = sum(buffer.size_bytes * (1 + buffer.is_restored) for side in job.sides for buffer in side.buffers)
    if total > device.memory_bytes:
        whose = "both sides' buffers" if job.pairing else "the buffers"
        raise _invalid(
            f"{whose} need {total} bytes, but {device.name} has {device.memory_bytes} bytes. Use smaller sizes."
        )


def verify_binaries(
    job: Job, program: Program, products: Sequence[Product], target: Target
) -> tuple[tuple[Entry, ...], tuple[Resources, ...]]:
    """Return each launch's entry point, and the resources that it uses."""
    by_name = {argument.name: argument for argument in job.arguments}
    entries, uses = [], []
    for launch in program.launches:
        product = products[launch.source]
        path = program.sources[launch.source].path
        kernel = _specialise(launch, find_kernel(launch.entry, product.kernels, job.defines, path, program.backend))
        arguments = [by_name[name] for name in launch.args]
        dtypes = conversions.choose_dtypes(job, launch, kernel, arguments, program.backend)
        arguments = list(map(conversions.convert, arguments, dtypes))
        if misfit := signatures.find_misfit(launch, kernel, arguments, program.backend):
            raise _invalid(misfit)
        _verify_block(launch, kernel, target)
        _verify_needs(launch, kernel, target)
        _verify_ranges(launch, kernel, arguments, target)
        used = _verify_resources(launch, kernel.resources, arguments, target)
        uses.append(with_occupancy(used, math.prod(launch.block) if launch.block else 0, target))
        parameters = kernel.signature.parameters if kernel.signature else ()
        offsets = tuple(each.offset_bytes for each in parameters)
        uniforms = tuple(at for at, each in enumerate(parameters) if each.kind == ParameterKind.UNIFORM)
        cluster = _verify_cluster(launch, kernel, target)
        binary, paddings = product.artifacts[0].digest, _paddings(launch, kernel, arguments, program.backend)
        entries.append(Entry(binary, kernel.symbol, offsets, tuple(dtypes), cluster, uniforms, paddings))
    return tuple(entries), tuple(uses)


def _paddings(launch: Launch, kernel: Kernel, arguments: Sequence[Argument], backend: str) -> tuple[Padding, ...]:
    parameters = kernel.signature.parameters if kernel.signature else ()
    if not any(each.padding for each in parameters):
        return ()
    passed = list(zip(signatures.in_parameter_order(launch, arguments, backend), parameters, strict=False))
    by_name = [{parameter.padding for argument, parameter in passed if argument.name == name} for name in launch.args]
    return tuple((len(own) == 1 and own.pop()) or Padding() for own in by_name)


def _invalid(message: str) -> TaskFailedError:
    return TaskFailedError(Status.INVALID, message)


def _at_most(launch: Launch, asked: int, what: str, target: Target, attribute: str) -> None:
    limit = target.limit(attribute)
    if limit is not None and asked > limit:
        raise _invalid(f"'{launch.entry}' asks for {asked} {what}, but the limit is {limit} on '{target}'.")


def _verify_cluster(launch: Launch, kernel: Kernel, target: Target) -> tuple[int, ...]:
    """Return the blocks in a cluster along three axes, or nothing for a launch without clusters."""
    asked = (*launch.cluster, 1, 1)[:3] if launch.cluster else ()
    if not (cluster := asked or kernel.cluster):
        return ()
    if kernel.cluster not in ((), cluster):
        problem = f"is compiled for a cluster of {list(kernel.cluster)}, but the launch has {list(cluster)}"
    elif target.kind != "cuda" or compute_capability(target.text("arch")) < _FIRST_WITH_CLUSTERS:
        problem = f"has clusters, which need sm_{_FIRST_WITH_CLUSTERS} or later, not '{target}'"
    elif math.prod(cluster) > _LARGEST_CLUSTER:
        problem = f"has {math.prod(cluster)} blocks in a cluster, but the limit is {_LARGEST_CLUSTER}"
    elif all(launch.grid) and any(blocks % each for blocks, each in zip((*launch.grid, 1, 1), cluster, strict=False)):
        problem = f"has clusters of {list(cluster)} blocks, which don't divide its grid of {list(launch.grid)}"
    else:
        return cluster
    raise _invalid(f"'{launch.entry}' {problem}.")


def _verify_block(launch: Launch, kernel: Kernel, target: Target) -> None:
    block = (*launch.block, 1, 1, 1)[:3]
    if kernel.required_block and block != kernel.required_block:
        raise _invalid(
            f"'{launch.entry}' is compiled for a block of {list(kernel.required_block)}, "
            f"but the launch has {list(block)}."
        )
    if kernel.max_threads is not None and math.prod(block) > kernel.max_threads:
        raise _invalid(
            f"'{launch.entry}' asks for {math.prod(block)} threads in a block, but its resources or "
            f"launch bounds allow {kernel.max_threads} on '{target}'."
        )


def _specialise(launch: Launch, kernel: Kernel) -> Kernel:
    if kernel.specialisation is None:
        return kernel
    formulas = kernel.specialisation
    for number, value in launch.spec.items():
        if number not in formulas.defaults:
            raise _invalid(
                f"'{launch.entry}' has no specialisation constant {number}. {suggest(number, formulas.defaults)}"
            )
        if isinstance(formulas.defaults[number], int) and not float(value).is_integer():
            raise _invalid(f"the specialisation constant {number} of '{launch.entry}' is an integer, not {value}.")
    values = {f"s{number}": value for number, value in (formulas.defaults | launch.spec).items()}
    try:
        shared_bytes = evaluate_count(formulas.shared_bytes, values)
        block = tuple(evaluate_count(extent, values) for extent in formulas.block)
    except ExpressionError as error:
        raise _invalid(f"the specialisation constants of '{launch.entry}' give a bad size: {error}") from None
    return dataclasses.replace(kernel, resources=Resources(shared_bytes), required_block=block)


def _verify_needs(launch: Launch, kernel: Kernel, target: Target) -> None:
    for attribute, amount in kernel.needs.items():
        if attribute in _NEEDS:
            _at_most(launch, amount, _NEEDS[attribute], target, attribute)
        elif attribute not in ATTRIBUTES[target.kind]:
            raise _invalid(f"'{launch.entry}' uses {attribute}, which kernelfarm doesn't enable on any device.")
        elif amount & ~(offered := int(target.limit(attribute) or 0)):
            raise _invalid(f"'{launch.entry}' needs {attribute}={amount}, but that is {offered} on '{target}'.")


def _verify_ranges(launch: Launch, kernel: Kernel, arguments: list[Argument], target: Target) -> None:
    ordered = signatures.in_parameter_order(launch, arguments, target.backend)
    for parameter, argument in zip(kernel.signature.parameters if kernel.signature else (), ordered, strict=False):
        if (target.backend, parameter.kind) in _BUFFER_LIMITS:
            kind, attribute = _BUFFER_LIMITS[target.backend, parameter.kind]
            _at_most(launch, argument.size_bytes, f"bytes in the {kind} buffer '{argument.name}'", target, attribute)


def _verify_resources(launch: Launch, own: Resources, arguments: list[Argument], target: Target) -> Resources:
    """Return what the kernel uses, with what the launch adds."""
    if own.registers is not None:
        warp = target.limit("thread_warp_size") or 1
        warps = round_up(math.prod(launch.block), _WARP_UNIT * warp) // warp
        registers = warps * round_up(own.registers * warp, _REGISTER_UNIT)
        _at_most(launch, registers, f"registers in a block ({own.registers} a thread)", target, "registers_per_block")
    if own.shared_bytes is None:
        return own
    local = sum(argument.size_bytes for argument in arguments if argument.role == Role.LOCAL)
    shared = own.shared_bytes + launch.shared_bytes + local
    _at_most(launch, shared, "bytes of shared memory", target, "max_shared_memory_per_block")
    return dataclasses.replace(own, shared_bytes=shared)
