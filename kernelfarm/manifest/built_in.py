"""op:NAME and suite:NAME, as benchmarks."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from kernelfarm.manifest import sweep
from kernelfarm.manifest.definition import Plan
from kernelfarm.manifest.problems import KeyedError
from kernelfarm.model.errors import UsageError, suggest
from kernelfarm.model.job import DEFAULT_TIMEOUT_S, DefineValue, Job, Policy
from kernelfarm.operators.catalog import OPERATORS, SUITES, Operator
from kernelfarm.operators.contract import MOST_ELEMENTS
from kernelfarm.operators.draft import Draft


class OperatorDefinition:
    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self.name, self.origin = operator.name, f"op:{operator.name}"
        self.root = Path.cwd()
        self.size_names, self.define_names = list(operator.sizes), list(operator.defines)

    def plan(
        self, sizes: Mapping[str, tuple[int, ...]], defines: Mapping[str, tuple[DefineValue, ...]], seed: int
    ) -> Plan:
        defaults = {name: () if value is None else (value,) for name, value in self._operator.sizes.items()}
        by_size = {name: values for name, default in defaults.items() if (values := sizes.get(name, default))}
        by_define = {name: defines[name] for name in self.define_names if name in defines}
        plan = Plan()
        try:
            points = sweep.cross([(None, by_size, by_define)])
            swept = sweep.swept_defines(points)
            plan.jobs += [self._job(point, swept, seed, plan) for point in points]
        except (KeyedError, ValueError) as error:
            raise UsageError(f"{self.origin}: {error}") from None
        return plan

    def _job(self, point: sweep.Point, swept: set[str], seed: int, plan: Plan) -> Job:
        for name, value in point.values.items():
            least = int(name in point.defines)
            if type(value) is not int or not least <= value <= MOST_ELEMENTS:
                raise ValueError(f"{name} must be a whole number from {least} to {MOST_ELEMENTS}, not {value!r}.")
        draft = Draft()
        self._operator.plan(draft, **point.sizes)
        plan.blobs |= draft.blobs
        return dataclasses.replace(
            draft.job(self.name),
            sizes=point.sizes,
            defines=point.defines,
            swept=tuple(name for name in point.defines if name in swept),
            policy=Policy(timeout_s=draft.timeout_s or DEFAULT_TIMEOUT_S, seed=seed),
        )


def find(kind: str, name: str) -> list[OperatorDefinition]:
    """`kind` is "op" or "suite"."""
    own, other, other_kind = (OPERATORS, SUITES, "suite") if kind == "op" else (SUITES, OPERATORS, "op")
    if name not in own:
        hint = f"Did you mean '{other_kind}:{name}'?" if name in other else suggest(name, own)
        raise UsageError(f"there is no {kind}:{name}. {hint} `kfarm ops` lists them.")
    return [OperatorDefinition(OPERATORS[each]) for each in ([name] if kind == "op" else SUITES[name].members)]
