"""Which of a worker's Python environments a job runs in."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernelfarm.model.job import Job, Program, Requirements
from kernelfarm.model.languages import PYTHON_BACKENDS
from kernelfarm.model.overview import EnvironmentSummary
from kernelfarm.model.tasks import Environment

# A worker's own interpreter has this name, unless its operator gives the name to another.
DEFAULT_ENVIRONMENT = "default"
# The parts of torch that compile code: behind torch.compile, and behind load_inline.
DYNAMO, EXTENSIONS = "torch._dynamo", "torch.utils.cpp_extension"
# CuPy's distributions are named after their toolkits, as in cupy-cuda13x.
_NOTABLE = ("numpy", "torch", "triton", "cupy", "pytorch-triton")


class Wish(NamedTuple):
    """What one side of a job asks of an environment."""

    requirements: Requirements
    # The environment's name, if the user has chosen one.
    name: str
    # The back end whose devices it must be able to use. Empty for a build, which uses none.
    backend: str

    @staticmethod
    def of(job: Job, program: Program) -> "Wish | None":
        # torch has no device for the other back ends, so a reference for one of those runs on the host.
        backend = "" if job.placement.build_only else program.backend if program.backend in PYTHON_BACKENDS else "cpu"
        return Wish(program.requirements, job.placement.environment, backend) if program.requirements else None


def wishes_of(job: Job) -> tuple[tuple[str, Wish], ...]:
    """Return the wishes of all the job's sides and programs, each with the back end that it holds for."""
    if job.command:
        return tuple((backend, command_wish(job)) for backend in job.backends) if job.placement.environment else ()
    programs = (program for side in job.sides for program in side.programs if program.requirements)
    return tuple((program.backend, wish) for program in programs if (wish := Wish.of(job, program)))


def command_wish(job: Job) -> Wish:
    """A command's `python` is that of the environment that it names, or else of its server's first."""
    return Wish(Requirements(), job.placement.environment, "")


def choose(environments: Sequence[Environment], wish: Wish) -> Environment | None:
    named = (each for each in environments if wish.name in ("", each.name))
    return next((each for each in named if not any(_lacks(each, wish))), None)


def explain_lack(environments: Sequence[Environment], wish: Wish) -> str:
    """Say why none of a worker's environments will do."""
    if not (named := [each for each in environments if wish.name in ("", each.name)]):
        return f"no environment named '{wish.name}', only {', '.join(each.name for each in environments) or 'none'}"
    return "; ".join(f"'{each.name}', which lacks {' and '.join(_lacks(each, wish))}" for each in named)


def _lacks(environment: Environment, wish: Wish) -> Iterator[str]:
    from packaging.requirements import Requirement  # slow to load, and most farms run no Python
    from packaging.utils import canonicalize_name

    requirements, python = wish.requirements, environment.python
    if not _admits(requirements.python, python):
        yield f"Python {requirements.python} (it has {python})"
    markers = {"python_full_version": python, "python_version": python.rpartition(".")[0]}
    absent = set()
    for wanted in map(Requirement, requirements.dependencies):
        if wanted.marker and not wanted.marker.evaluate(markers):
            continue
        if (version := environment.packages.get(name := canonicalize_name(wanted.name))) is None:
            absent.add(str(name))
            yield f"{wanted.name}{wanted.specifier}"
        elif not _admits(str(wanted.specifier), version):
            yield f"{wanted.name}{wanted.specifier} (it has {version})"
    imports = requirements.top_level_imports
    yield from (each for each in imports if each not in environment.modules and canonicalize_name(each) not in absent)
    is_for_gpu = wish.backend not in ("", "cpu") and "torch" in imports and "torch" in environment.modules
    if is_for_gpu and environment.torch_backend != wish.backend:
        yield f"a torch that is built for {wish.backend}"


def _admits(specifiers: str, version: str) -> bool:
    from packaging.specifiers import SpecifierSet

    try:
        return not specifiers or SpecifierSet(specifiers).contains(version, prereleases=True)
    except ValueError:  # some distributions' versions are of no standard form
        return False


def summary_of(environment: Environment, requirements: Requirements | None = None) -> EnvironmentSummary:
    """With requirements, it has only the packages that they name. A change to another is no change to a job."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    names: Sequence[str] = _NOTABLE
    if requirements:
        names = [*requirements.top_level_imports, *(Requirement(each).name for each in requirements.dependencies)]
        names = [*map(canonicalize_name, names), *(["triton"] if DYNAMO in requirements.imports else [])]
        names = names or ["numpy"]
    families = tuple(f"{name}-" for name in names if name in _NOTABLE[2:])
    own = sorted(name for name in environment.packages if name in names or name.startswith(families))
    return EnvironmentSummary(environment.name, environment.python, {name: environment.packages[name] for name in own})
