"""From benchmarks and a user's overrides to the jobs of one run."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from kernelfarm.manifest import sweep, values
from kernelfarm.manifest.benchmark import Benchmark
from kernelfarm.manifest.definition import Definition, Plan, Planner
from kernelfarm.manifest.prepare import prepare
from kernelfarm.manifest.problems import in_manifest
from kernelfarm.model.autotuners import PREFIX
from kernelfarm.model.errors import UsageError, suggest
from kernelfarm.model.job import DefineValue, Job, macro_text

T = TypeVar("T")


class Sweep(NamedTuple):
    """A user's overrides."""

    sizes: dict[str, tuple[int, ...]]
    defines: dict[str, tuple[DefineValue, ...]]


def make_plan(
    benchmarks: Sequence[Benchmark], sizes: Mapping[str, object], defines: Mapping[str, object], seed: int = 0
) -> Plan:
    """Return one job for each point. An override applies to each benchmark that has its name."""
    return plan_each(benchmarks, read_sweep(benchmarks, sizes, defines), seed, set())


def read_sweep(
    benchmarks: Sequence[Benchmark],
    sizes: Mapping[str, object],
    defines: Mapping[str, object],
    jobs: Sequence[Job] = (),
) -> Sweep:
    """Each name must be one of these benchmarks', or of these jobs'."""
    definitions = [benchmark._definition for benchmark in benchmarks]
    origins = ", ".join([*(each.origin for each in definitions), *dict.fromkeys(job.name for job in jobs)])
    size_names = [name for each in definitions for name in each.size_names]
    define_names = [name for each in definitions for name in each.define_names]
    size_names += [name for job in jobs for name in job.sizes]
    define_names += [name for job in jobs for name in job.defines]
    # Only a device can tell which autotuners a benchmark has.
    define_names += [name for name in defines if str(name).startswith(PREFIX)] if isinstance(defines, Mapping) else []
    _check_override_names(origins, sizes, "size", size_names, define_names)
    _check_override_names(origins, defines, "define", define_names, size_names)
    return Sweep(_read_overrides(sizes, "-s", values.size), _read_overrides(defines, "-D", values.define))


def read_sizes(sizes: Mapping[str, object]) -> dict[str, tuple[int, ...]]:
    """For overrides whose names the caller checks."""
    if not isinstance(sizes, Mapping):
        raise UsageError(f"sizes must map names to values, unlike {sizes!r}.")
    return _read_overrides(sizes, "-s", values.size)


def plan_each(benchmarks: Sequence[Benchmark], overrides: Sweep, seed: int, prepared: set[object]) -> Plan:
    """`prepared` has the `prepare` commands that have been run, and gets more."""
    plan = Plan()
    for definition in (benchmark._definition for benchmark in benchmarks):
        with in_manifest(definition.origin):
            points = sweep.cross(definition.grids(*overrides), definition.where)
        prepare(definition, prepared)
        planner = definition.planner(seed)
        plan.jobs += jobs_at(definition, planner, points)
        plan.blobs |= planner.blobs
        values.require_few_enough(len(plan.jobs))
    return plan


def jobs_at(definition: Definition, planner: Planner, points: list[sweep.Point]) -> Iterator[Job]:
    swept, usual = sweep.swept_defines(points), _usual_defines(definition)
    for point in points:
        job = planner.job(point, swept, one_of_many=len(points) > 1)
        varied = tuple(name for name, it in point.defines.items() if usual.get((point.case, name)) != {macro_text(it)})
        yield dataclasses.replace(job, varied=varied) if varied else job


def _usual_defines(definition: Definition) -> dict[tuple[str | None, str], set[str]]:
    """Return the values that the benchmark itself lists, by case and define."""
    usual: dict[tuple[str | None, str], set[str]] = {}
    for case, _, defines in definition.grids({}, {}):
        for name, listed in defines.items():
            usual.setdefault((case, name), set()).update(map(macro_text, listed))
    return usual


def _check_override_names(
    origins: str, overrides: Mapping[str, object], kind: str, known: list[str], of_other_kind: list[str]
) -> None:
    if not isinstance(overrides, Mapping):
        raise UsageError(f"{kind}s must map names to values, unlike {overrides!r}.")
    for name in overrides:
        if name not in known:
            other = "It is a define: use -D." if kind == "size" else "It is a size: use -s."
            hint = other if name in of_other_kind else suggest(name, known)
            if not known and name not in of_other_kind:
                hint += f" Give it a value in the manifest's [{kind}s] first."
            raise UsageError(f"{origins}: there is no {kind} '{name}' to override. {hint}")


def _read_overrides(
    overrides: Mapping[str, object], option: str, read: Callable[[object], T]
) -> dict[str, tuple[T, ...]]:
    lists = {}
    for name, given in overrides.items():
        try:
            lists[name] = values.one_or_more(read)(given)
        except ValueError as error:
            raise UsageError(f"{option} {name}: {error}") from None
    return lists
