"""Whether a job is well formed. The tracker checks every job that a client sends."""

import functools
import math
import posixpath
import re
from collections.abc import Iterable

from kernelfarm.model.backends import REGISTRY
from kernelfarm.model.command import Command, folders_above, is_inside
from kernelfarm.model.draws import validate_range
from kernelfarm.model.dtypes import FORMATS, DataType
from kernelfarm.model.errors import UsageError
from kernelfarm.model.job import (
    Argument,
    File,
    Job,
    Pairing,
    Placement,
    Policy,
    Problem,
    Program,
    RecipeKind,
    Requirements,
    Role,
    Source,
)
from kernelfarm.model.languages import (
    BACKEND_OF_LANGUAGE,
    FROM_TVM,
    GENERATED,
    LANGUAGE_OF_COMPILER,
    PYTHON,
    PYTHON_BACKENDS,
)
from kernelfarm.model.memo import Memo
from kernelfarm.model.overview import Context
from kernelfarm.model.selector import Selector
from kernelfarm.model.target import Target

RUN_ID = re.compile(r"\w{1,64}", re.ASCII)
DIGEST = re.compile(r"[0-9a-f]{64}")
IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
MAX_SAMPLES = 1_000_000
# More than any device has, and low enough that a sum of buffers' sizes fits the protocol's 64 bits.
MAX_BYTES = 2**52
MAX_AXES = 32  # NumPy's own limit is not much higher
MAX_LABELS, MAX_LABEL_LENGTH = 64, 1000
MAX_REQUIRED = 1000
MAX_ROTATED = 1024
MAX_LISTED_CONFIGS = 10_000
MAX_COMMAND_DEVICES = 64
_ARRAYS = ("numpy", "cupy", "torch")
_DECIMAL = re.compile(r"\d{1,30}(\.\d{0,30})?(e[+-]?\d{1,3})?")
# The arguments and sources that have passed. A sweep's jobs share them.
_valid = Memo[None]()


def validate_policy(policy: Policy) -> None:
    for option, count, least in (("samples", policy.samples, 1), ("warmup", policy.warmup, 0)):
        if count is not None and not least <= count <= MAX_SAMPLES:
            raise UsageError(f"--{option} must be a whole number from {least} to {MAX_SAMPLES}, not {count}.")
    if policy.rotate is not None and not 1 <= policy.rotate <= MAX_ROTATED:
        raise UsageError(f"--rotate must be a whole number from 1 to {MAX_ROTATED}, not {policy.rotate}.")
    for option, seconds in (("timeout", policy.timeout_s), ("build-timeout", policy.build_timeout_s)):
        _require(0 < seconds < math.inf, f"--{option} must be a number of seconds above 0, not {seconds:g}.")
    _require(not (policy.interpret and policy.instrument), "an interpreted job can't be sanitized or profiled.")
    _require(policy.is_timed or not policy.energy, "--energy needs a timing, which --sanitize and --interpret lack.")
    _require(
        0 <= policy.listed_configs <= MAX_LISTED_CONFIGS, f"up to {MAX_LISTED_CONFIGS} configurations can be listed."
    )
    _require(0 <= policy.seed < 2**64, f"--seed must be from 0 to 2**64 - 1, not {policy.seed}.")


def validate_placement(placement: Placement) -> None:
    Selector.parse(placement.selector)
    wait = placement.wait_for_device_s
    _require(wait >= 0, f"--wait-for-device must be 0 seconds or more, not {wait:g}.")
    _require(len(placement.required) <= MAX_REQUIRED, f"a job can require up to {MAX_REQUIRED} models of device.")
    if placement.target is not None:
        _require(placement.build_only, "only a build can name its target.")
        Target.parse(placement.target)


def validate_margin(margin: float, option: str = "--margin") -> None:
    _require(0 <= margin < 1, f"{option} is a fraction from 0 to below 1, such as 0.02 for 2%, not {margin:g}.")


def validate_mismatches(share: float) -> None:
    _require(0 <= share < 1, f"mismatches is a fraction from 0 to below 1, such as 0.01 for 1%, not {share:g}.")


def validate_test(margin: float, alpha: float, budget_s: float | None) -> None:
    validate_margin(margin)
    _require(1e-12 <= alpha < 1, f"--alpha is a probability between 1e-12 and 1, such as 0.05, not {alpha:g}.")
    if budget_s is not None:
        _require(0 < budget_s < math.inf, f"--budget must be a number of seconds above 0, not {budget_s:g}.")


def validate_context(context: Context) -> None:
    _require(len(context.labels) <= MAX_LABELS and all(context.labels), f"a run has up to {MAX_LABELS} named labels.")
    texts = (context.kind, context.commit, context.branch, *context.labels, *context.labels.values())
    short = all(len(text or "") <= MAX_LABEL_LENGTH for text in texts)
    _require(short, f"a label, a commit or a branch has up to {MAX_LABEL_LENGTH} characters.")
    _require(not context.kind or context.kind.isidentifier(), "a run's kind is one word.")
    _require(not context.study or bool(RUN_ID.fullmatch(context.study)), "a study's id is 1 to 64 letters and digits.")


def validate_shape(shape: tuple[int, ...], dtype: DataType) -> None:
    _require(
        len(shape) <= MAX_AXES and min(shape, default=0) >= 0, f"a shape has up to {MAX_AXES} extents of 0 or more."
    )
    size_bytes = math.prod(filter(None, shape)) * dtype.size_bytes
    _require(size_bytes <= MAX_BYTES, f"the shape {list(shape)} is over the limit of {MAX_BYTES} bytes.")


def validate_job(job: Job) -> None:
    validate_policy(job.policy)
    validate_placement(job.placement)
    for name, value in job.defines.items():
        _require(bool(IDENTIFIER.fullmatch(name)), f"the define '{name}' is not an identifier.")
        _require(not re.search(r"[\r\n\0]|\\$", str(value)), f"the define '{name}' must be one line.")
    _require({*job.swept, *job.varied} <= set(job.defines), "a swept define has no value.")
    names = {argument.name for argument in job.arguments}
    _require(len(names) == len(job.arguments), "two arguments have one name.")
    for argument in job.arguments:
        _valid.get([argument], None, functools.partial(_validate_argument, argument))
    _require(not job.check or bool(job.check.kind == RecipeKind.FUNCTION and job.check.file), "a check is a function.")
    if job.solution and job.solution.refusal:
        _require(not any(side.programs or side.command for side in job.sides), "a refused solution has no program.")
        if job.pairing:
            validate_test(job.pairing.margin, job.pairing.alpha, job.pairing.budget_s)
        return
    if job.solution:
        _validate_solution(job)
    if job.command:
        _validate_command(job, job.command)
    else:
        _require(0 < len(job.programs) == len(set(job.backends)), "it needs one program for each back end.")
    for program in job.programs:
        _validate_program(program, names)
        needs_environment = any(recipe.arrays for recipe in job.recipes)
        _require(bool(program.requirements) or not needs_environment, "its recipes' requirements are missing.")
        _require(program.is_python or not job.policy.interpret, "--interpret is for Triton, and it isn't Python.")
    _require(
        not (job.policy.listed_configs and (job.pairing or job.solution)), "only a plain job can list configurations."
    )
    if job.problem:
        _validate_problem(job, job.problem)
    _validate_files(job.files(with_sources=False))
    if job.margin is not None:
        validate_margin(job.margin, "its margin")
    _require(0 <= (job.margin_s or 0) < math.inf, "its margin_s is a number of seconds.")
    if job.pairing:
        _validate_pairing(job, job.pairing)


def _validate_command(job: Job, command: Command) -> None:
    is_plain = not (
        job.programs or job.arguments or job.pairing or job.problem or job.probe or job.placement.build_only
    )
    _require(is_plain and not job.placement.required, "a command has no kernel, and is neither built nor compared.")
    _require(not Selector.parse(job.placement.selector).every_model, "a command runs once, so --on can't be 'all'.")
    _require(bool(command.argv and command.argv[0]), "there is no command. Write one after --.")
    _require("\0" not in "".join((*command.argv, *command.variables)), "a command can't hold a zero byte.")
    most = MAX_COMMAND_DEVICES
    _require(0 < command.devices <= most, f"--devices must be from 1 to {most}, not {command.devices}.")
    for text in command.variables:
        name, equals, _ = text.partition("=")
        _require(bool(equals and IDENTIFIER.fullmatch(name)), f"--env takes NAME=VALUE, not '{text}'.")
    for pattern in command.fetch:
        _require(
            pattern == "." or is_inside(pattern), f"--fetch takes only what is inside the folder, not '{pattern}'."
        )
    paths = {each.path for each in command.files}
    _require(len(paths) == len(command.files), "a command has two files of one name.")
    for file in command.files:
        # Nothing may be below a link, or it would be written wherever that points.
        is_own = is_inside(file.path) and paths.isdisjoint(folders_above(file.path))
        _require(
            is_own and "\0" not in file.link and not (file.link and file.digest),
            f"'{file.path}' is not inside the command's folder.",
        )


def _validate_problem(job: Job, problem: Problem) -> None:
    is_plain = not (job.arguments or job.check) and all(it.is_python and len(it.launches) == 1 for it in job.programs)
    _require(is_plain, "a job with a problem has one Python launch, and no arguments.")
    are_functions = all(it.kind == RecipeKind.FUNCTION and it.file and it.arrays for it in job.recipes)
    _require(are_functions, "a problem's inputs and reference are functions.")
    for text in filter(None, (*problem.rtol, *problem.atol)):
        _require(bool(_DECIMAL.fullmatch(text)), f"the tolerance '{text[:40]}' is not a number of 0 or more.")
    validate_mismatches(problem.mismatches)


def _validate_solution(job: Job) -> None:
    policy, pairing = job.policy, job.pairing
    _require(job.problem is not None, "a solution needs a problem.")
    is_plain = not (policy.instrument or policy.energy or policy.save or policy.rotate or job.placement.build_only)
    _require(is_plain, "a solution can't be profiled, sanitized, saved, rotated or only built.")
    _require(policy.is_timed == bool(pairing), "a solution is timed only beside its problem's reference.")
    is_reference = not pairing or (pairing.baseline.problem == job.problem and not pairing.gate)
    _require(is_reference, "a solution is compared only with its own problem's reference.")


def _validate_python(program: Program) -> None:
    _require(program.backend in PYTHON_BACKENDS, f"{program.backend} runs no Python.")
    is_whole = all(each.language == PYTHON for each in program.sources) and program.requirements is not None
    _require(is_whole, "if one source is Python, each must be, and the program has requirements.")
    _require(all(each.arrays in _ARRAYS for each in program.launches), "a Python launch names whose arrays it gets.")


def _validate_requirements(requirements: Requirements) -> None:
    from packaging.requirements import Requirement  # slow to load, and most jobs have none
    from packaging.specifiers import SpecifierSet

    try:
        SpecifierSet(requirements.python)
        for wanted in map(Requirement, requirements.dependencies):
            if wanted.marker:
                wanted.marker.evaluate()
    except (ValueError, LookupError) as error:
        raise UsageError(f"its requirements can't be read: {str(error).splitlines()[0]}.") from None


def _validate_pairing(job: Job, pairing: Pairing) -> None:
    validate_test(pairing.margin, pairing.alpha, pairing.budget_s)
    _require(pairing.baseline.pairing is None, "its baseline has a pairing too.")
    _require(set(job.backends) == set(pairing.baseline.backends), "its baseline has other back ends.")
    _require(not (job.placement.build_only or job.policy.save), "a comparison can't only build, or save its arrays.")
    _require(
        not (job.policy.interpret or job.policy.check_only), "a job that is only checked has no timing to compare."
    )
    _require(not pairing.baseline.solution, "a solution is compared only with its own problem's reference.")
    _require(not job.policy.instrument, "a comparison can't be sanitized or profiled.")
    _require(0 <= pairing.margin_s < math.inf, "its margin_s is a number of seconds.")
    validate_job(pairing.baseline)
    if pairing.gate:
        _require(0 <= (pairing.gate.most_slowdown or 0) < math.inf, "its most_slowdown is a fraction.")
        old, new = ({(it.name, it.dtype, it.shape) for it in side.buffers if it.is_output} for side in job.sides)
        shared = {name for name, _, _ in old & new}
        _require(shared.issuperset(pairing.gate.cross_checked), "only an output of both sides can be cross-checked.")


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise UsageError(complaint)


def _validate_path(path: str) -> None:
    plain = path == posixpath.normpath(path) and not path.startswith("/") and "\0" not in path
    _require(plain, f"the path '{path}' must be relative and normalised.")


def _validate_dtype(dtype: DataType) -> None:
    known = dtype.name in (("struct", "vector") if dtype.members else FORMATS)
    _require(known, f"there is no dtype '{dtype.name}'.")
    if dtype.is_vector:
        _require(len(dtype.members) == 1 and not dtype.members[0].dtype.members, "a vector is one array of numbers.")
    for member in dtype.members:
        _require(member.count is None or member.count > 0, f"the member '{member.name}' is empty.")
        _validate_dtype(member.dtype)


def _validate_argument(argument: Argument) -> None:
    _validate_dtype(argument.dtype)
    validate_shape(argument.shape, argument.dtype)
    _require(argument.role == Role.SCALAR or not argument.dtype.is_vector, "a buffer's lanes belong in its shape.")
    if argument.role == Role.SCALAR:
        whole = not argument.shape and len(argument.value) == argument.size_bytes
        _require(whole, f"the value of '{argument.name}' doesn't have its dtype's size.")
    validate_range(argument.range, argument.dtype)
    validate_mismatches(argument.mismatches)
    _require(argument.unordered_axis in (None, *range(len(argument.shape))), "an unordered axis is out of range.")
    for recipe in argument.recipes:
        has_its_file = (recipe.file is None) == (recipe.kind == RecipeKind.EXPRESSION)
        _require(has_its_file, f"a recipe of '{argument.name}' has a file only if its kind needs one.")


def _validate_files(files: Iterable[File]) -> None:
    for file in files:
        _require(bool(DIGEST.fullmatch(file.digest)), f"'{file.path}' has a malformed digest.")
        _validate_path(file.path)


def _validate_source(source: Source) -> None:
    is_language = source.language in BACKEND_OF_LANGUAGE or source.language == PYTHON
    _require(is_language, f"there is no language '{source.language}'.")
    _require(bool(source.files) and not source.kernel, "a source needs a file, and names no kernel.")
    _validate_files(source.files)
    for folder in source.include_dirs:
        _validate_path(folder)
    _require({file.path for file in source.files}.issuperset(source.linked), "a source links a file that it lacks.")
    is_known = not source.compiler or LANGUAGE_OF_COMPILER.get(source.compiler) == source.language
    _require(is_known, f"there is no compiler '{source.compiler}' for {source.language}.")


def _validate_program(program: Program, arguments: set[str]) -> None:
    _require(program.backend in REGISTRY, f"there is no back end '{program.backend}'.")
    _require(bool(program.launches), "a program has no launch.")
    if program.is_python:
        _validate_python(program)
    if program.requirements:
        _validate_requirements(program.requirements)
    for source in program.sources:
        if program.is_generated:
            named = source == Source(GENERATED, (), kernel=source.kernel) and IDENTIFIER.fullmatch(source.kernel)
            _require(bool(named), "if one source is generated, each must be just the name of a kernel.")
            continue
        _valid.get([source], None, functools.partial(_validate_source, source))
    for launch in program.launches:
        whose = f"the launch of '{launch.entry}'"
        _require(0 <= launch.source < len(program.sources), f"{whose} has no source.")
        _require(arguments.issuperset((*launch.args, *launch.returns)), f"{whose} passes an unknown argument.")
        source = program.sources[launch.source]
        is_call = source.has_host_entries or source.language in (*FROM_TVM, PYTHON)
        axes = (1, 2, 3) if REGISTRY[program.backend].has_grid and not (program.is_generated or is_call) else (0,)
        _require(
            len(launch.cluster) <= len(launch.grid) == len(launch.block) in axes,
            f"{whose} has the wrong number of axes.",
        )
        _require(not any(isinstance(each, str) for each in launch.spec.values()), f"{whose} has text in its spec.")
        _require(launch.shared_bytes <= MAX_BYTES, f"{whose} has over {MAX_BYTES} bytes of shared memory.")
        counts = min((*launch.block, *launch.cluster, 1 if launch.parallel is None else launch.parallel))
        _require(counts >= 1 and min((*launch.grid, launch.shared_bytes)) >= 0, f"{whose} has a bad extent.")
