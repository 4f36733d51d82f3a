"""How B is checked less strictly than A, and which of its outputs must be held against A's."""

import itertools
import math
from collections.abc import Iterator

from kernelfarm.client.recipe_changes import RecipeJudge
from kernelfarm.model.draws import FULL_RANGE, bounds_of, may_be_widened
from kernelfarm.model.expressions import evaluate
from kernelfarm.model.job import Argument, Job, Problem, Recipe, RecipeKind, Role
from kernelfarm.model.tolerances import default_rtol

# The default atol is rtol times the size of the answers, which only the device's host knows. They are taken to be
# between these.
_SMALLEST_ANSWER, _LARGEST_ANSWER = 1e-4, 1.0


class CheckComparison:
    """Under `is_strict`, B is meant to be A's own benchmark. Otherwise only what the two have in common counts."""

    def __init__(self, a: Job, b: Job, recipes: RecipeJudge, *, is_strict: bool) -> None:
        self._a, self._b, self._recipes, self._is_strict = a, b, recipes, is_strict
        self._new = {each.name: each for each in b.arguments}
        # A built-in operator's tolerances and inputs suit its own kernel. A user's kernel has never been held to them.
        self._is_rival = not is_strict and a.programs[0].is_generated and not b.programs[0].is_generated
        self._changed_inputs = list(self._find_changed_inputs())

    def weakenings(self) -> tuple[str, ...]:
        outputs = [each for each in self._a.buffers if each.is_output]
        found = [said for old in outputs for said in self._of_output(old)]
        found += self._of_problem(self._a.problem, self._b.problem) if self._a.problem else ()
        if self._a.check and (self._is_strict or all(map(self._counterpart, outputs))):
            if not self._b.check:
                found.append(f"check: '{self._a.check.text}' is gone.")
            elif self._is_strict and not self._are_same(self._a.check, self._b.check):
                found.append(f"check: '{self._b.check.text}' has changed, and may pass more.")
        if self._is_strict or (not self._is_rival and any(map(self._has_same_question, outputs))):
            found += [said for is_comparable, said in self._changed_inputs if is_comparable or self._is_strict]
        return tuple(found)

    def cross_checked(self) -> tuple[str, ...]:
        if not self._has_same_inputs():
            return ()
        return tuple(old.name for old in self._a.buffers if self._needs_cross_check(old) and self._counterpart(old))

    def _counterpart(self, old: Argument) -> Argument | None:
        new = self._new.get(old.name)
        return new if new and new.is_output and (new.dtype, new.shape) == (old.dtype, old.shape) else None

    def _are_same(self, old: Recipe | None, new: Recipe | None) -> bool:
        return self._recipes.are_same(self._a, old, self._b, new)

    def _has_same_question(self, old: Argument) -> bool:
        new = self._counterpart(old)
        return bool(new and (not new.expect or self._are_same(old.expect, new.expect)))

    def _needs_cross_check(self, old: Argument) -> bool:
        new = self._new.get(old.name)
        if not (old.is_output and old.size_bytes and new):
            return False
        if new.expect:
            return self._is_strict and not (self._are_same(old.expect, new.expect) or self._is_read_by_check(old))
        return not (old.expect or self._is_read_by_check(old))

    def _is_read_by_check(self, old: Argument) -> bool:
        """Such an output may have many right values. A change can't bring the check that excuses its own."""
        judges = self._jobs if self._is_strict else (self._b,)
        return not old.expect and all(it.check and self._recipes.reads(it.check, f"out_{old.name}") for it in judges)

    def _has_same_inputs(self) -> bool:
        """An input that has another name or form now can't be handed over from A."""
        old, new = ({(it.name, it.dtype, it.shape) for it in job.buffers if it.is_initialised} for job in self._jobs)
        return not (self._changed_inputs or (old - new and new - old))

    @property
    def _jobs(self) -> tuple[Job, Job]:
        return self._a, self._b

    def _of_problem(self, old: Problem, new: Problem | None) -> Iterator[str]:
        """Its outputs' shapes are known only on a device, so B's can't be held against A's."""
        if new is None:
            yield from ["reference: it is gone, so nothing holds B to A's check."] if self._is_strict else ()
            return
        if not self._are_same(old.reference, new.reference):
            yield from ["reference: it has changed, and may pass other answers."] if self._is_strict else ()
            return
        if self._is_strict and not self._are_same(old.inputs, new.inputs):
            yield "inputs: it has changed, and may give easier values."
        for key, was, now in (("RTOL", old.rtol, new.rtol), ("ATOL", old.atol, new.atol)):
            count = max(len(was), len(now))
            for before, after in itertools.zip_longest(*(it * count if len(it) == 1 else it for it in (was, now))):
                # A default follows from a dtype that isn't known here, so only 0 is certainly no looser than that.
                if before != after and (not after or float(after) > float(before or 0)) and (before or after):
                    values = (f"{float(each):g}" if each else "the default" for each in (before, after))
                    verb = "is" if before and after else "may be"
                    yield "{}: the tolerance {} looser. It was {}, and is {}.".format(key, verb, *values)
                    break

    def _of_output(self, old: Argument) -> Iterator[str]:
        key, new = f"args.{old.name}", self._new.get(old.name)
        if not self._is_strict:
            is_demoted = new and new.is_buffer and (new.dtype, new.shape) == (old.dtype, old.shape) and not new.expect
            if not (old.expect and (is_demoted or self._has_same_question(old))):
                return
        if not new:
            yield f"{key}: the output '{old.name}' is gone or has another name, so nothing holds it to its old check."
        elif old.expect and not new.expect:
            yield f"{key}.expect: '{old.name}' has lost its expect, so a wrong answer would pass."
        elif not new.is_output:
            yield f"{key}.role: '{old.name}' is no longer an output."
        elif new.dtype != old.dtype:
            yield f"{key}.dtype: '{old.name}' was {old.dtype.name}, and is {new.dtype.name}."
        elif new.size_bytes < old.size_bytes:
            yield f"{key}.shape: '{old.name}' has shrunk from {list(old.shape)} to {list(new.shape)}."
        elif self._needs_cross_check(old) and old.name not in self.cross_checked() and not self._changed_inputs:
            what = "another expect" if new.expect else "no expect"
            yield f"{key}.expect: '{old.name}' has {what}, and can't be held against A's, whose buffers differ."
        elif old.expect and not self._is_rival:
            yield from self._of_tolerances(old, new)

    def _of_tolerances(self, old: Argument, new: Argument) -> Iterator[str]:
        key, whose = f"args.{old.name}", f"the tolerance of '{old.name}'"
        if old.exact and not new.exact and not (old.dtype.is_integer and not (new.rtol or new.atol)):
            yield f"{key}.exact: '{old.name}' is no longer compared bit for bit."
        if new.mismatches > old.mismatches:
            yield f"{key}.mismatches: '{old.name}' may have {new.mismatches:g} wrong, where it was {old.mismatches:g}."
        if new.unordered_axis is not None and old.unordered_axis is None:
            yield f"{key}.ordered: the order of '{old.name}' is no longer checked."
        if new.init and not old.is_initialised and self._number(self._b, new.init) != 0:
            yield f"{key}.init: '{old.name}' no longer starts as poison, so a skipped write may pass."
        usual = max(default_rtol(each.name) for each in old.dtype.numbers)
        for name, least, most in (("rtol", usual, usual), ("atol", usual * _SMALLEST_ANSWER, usual * _LARGEST_ANSWER)):
            was, now = getattr(old, name), getattr(new, name)
            if new.exact or self._are_same(was, now):
                continue
            before, after = self._number(self._a, was) if was else least, self._number(self._b, now) if now else most
            if before is None or after is None:
                yield f"{key}.{name}: {whose} has changed, and may be looser."
            elif after > before:
                values = (f"{value:g}" if given else "the default" for value, given in ((before, was), (after, now)))
                verb = "may be" if name == "atol" and not (was and now) else "is"
                yield "{}.{}: {} {} looser. It was {}, and is {}.".format(key, name, whose, verb, *values)

    def _number(self, job: Job, recipe: Recipe) -> float | None:
        if recipe.kind != RecipeKind.EXPRESSION:
            return None
        try:
            number = float(evaluate(recipe.text, {**job.sizes, **job.defines}))
        except (ValueError, ArithmeticError):
            return None
        return None if math.isnan(number) else number

    def _find_changed_inputs(self) -> Iterator[tuple[bool, str]]:
        """Yield each change, with whether both sides have a buffer of that name, dtype and shape."""
        for old in self._a.arguments:
            key, new = f"args.{old.name}", self._new.get(old.name)
            if not new:
                continue
            if old.role == new.role == Role.SCALAR and not self._a.is_untyped(old):
                if old.dtype == new.dtype and old.value != new.value:
                    yield False, f"{key}.value: '{old.name}' has another value."
            elif old.is_buffer and old.is_initialised and new.is_buffer and old.role != Role.SCRATCH:
                yield from self._of_input(old, new)

    def _of_input(self, old: Argument, new: Argument) -> Iterator[tuple[bool, str]]:
        key = f"args.{old.name}"
        is_comparable = (old.dtype, old.shape) == (new.dtype, new.shape)
        if new.dtype != old.dtype:
            yield False, f"{key}.dtype: the input '{old.name}' was {old.dtype.name}, and is {new.dtype.name}."
        elif new.size_bytes < old.size_bytes:
            yield False, f"{key}.shape: the input '{old.name}' has shrunk from {list(old.shape)} to {list(new.shape)}."
        elif not new.is_initialised:
            return
        elif old.is_drawn and new.is_drawn:
            if _is_narrower(old, new):
                yield is_comparable, f"{key}.range: the input '{old.name}' no longer has all the values that it had."
        elif not (self._are_same(old.init, new.init) or self._recipes.are_alike(old, new)):
            yield is_comparable, f"{key}.init: the input '{old.name}' has other values, which may be easier."


def _is_narrower(old: Argument, new: Argument) -> bool:
    if may_be_widened(old) and new.range not in ((), FULL_RANGE):
        integers = (each for each in old.dtype.numbers if each.is_integer)
        return any(bounds_of(new.range, each) != each.integer_range for each in integers)
    ends = ((bounds_of(old.range, each), bounds_of(new.range, each)) for each in old.dtype.numbers)
    return any(now[0] > was[0] or now[1] < was[1] for was, now in ends)
