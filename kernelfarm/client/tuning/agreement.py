"""With no expect, a search's configurations are checked against one another, by the sketches of their outputs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernelfarm.client.tuning.result import Tuning
from kernelfarm.model.causes import Cause, Code, Phase
from kernelfarm.model.job import describe_point
from kernelfarm.model.result import Result, Sketch, Status

# A trial's place in the search, and its sketch of one output.
Member = tuple[int, Sketch]


class Vote(NamedTuple):
    output: str
    # How many results have the commonest answer.
    most: int
    # The positions of the results with rarer answers, and of those whose answers tie for the commonest.
    outvoted: list[int]
    tied: list[int]


def strike_out_dissenters(tuning: Tuning) -> None:
    """First go those that leave poison where another writes, and then those that differ from most."""
    for output in _by_output(tuning.trials).values():
        for at, writer, sketch in list(_idlers(output)):
            other = describe_point(tuning.configuration(tuning.trials[writer]))
            _strike(tuning, at, f"it leaves elements of '{sketch.output}' untouched that {other} writes.")
    for vote in list(split_votes(tuning.trials)):
        if vote.tied:
            tuning.doubt = f"its configurations give different values of '{vote.output}', and no answer has a majority."
        for at in vote.outvoted:
            _strike(tuning, at, f"its '{vote.output}' differs from what {vote.most} other configurations agree on.")


def split_votes(results: Sequence[Result]) -> Iterator[Vote]:
    """Yield each output on which results that had the same inputs disagree."""
    for name, output in _by_output(results).items():
        for camps in (each for each in map(_camps, _by_question(output)) if len(each) > 1):
            most = max(map(len, camps))
            largest = [camp for camp in camps if len(camp) == most]
            outvoted = [at for camp in camps if len(camp) < most for at, _ in camp]
            yield Vote(name, most, outvoted, [at for camp in largest for at, _ in camp] if len(largest) > 1 else [])


def doubt_lone_winner(tuning: Tuning) -> None:
    """An input's shape or values may follow a define, and then there is no other answer to the same question."""
    if not tuning.best or tuning.doubt:
        return
    for name, output in _by_output(tuning.trials).items():
        alone = (members[0][0] for members in _by_question(output) if len(members) == 1 < len(output))
        if any(tuning.trials[at].defines == tuning.best.defines for at in alone):
            tuning.doubt = f"no other configuration has its inputs, so nothing vouches for its '{name}'."


def wrote_nothing(result: Result) -> bool:
    return bool(result.sketches) and all(each.is_blank for each in result.sketches)


def _by_output(trials: Sequence[Result]) -> dict[str, list[Member]]:
    found: dict[str, list[Member]] = {}
    for at, trial in enumerate(trials):
        for sketch in trial.sketches if trial.ok else ():
            found.setdefault(sketch.output, []).append((at, sketch))
    return found


def _by_question(output: Sequence[Member]) -> list[list[Member]]:
    found: dict[object, list[Member]] = {}
    for member in output:
        found.setdefault((member[1].question, len(member[1].sums), len(member[1].unwritten)), []).append(member)
    return list(found.values())


def _idlers(output: Sequence[Member]) -> Iterator[tuple[int, int, Sketch]]:
    """Yield each trial that leaves something unwritten, with one that writes it."""
    writer = next((at for at, sketch in output if not sketch.is_blank), None)
    for members in _by_question(output) if writer is not None else ():
        parts = range(len(members[0][1].unwritten))
        fullest = [min((sketch.unwritten[part], at) for at, sketch in members) for part in parts]
        for at, sketch in members:
            pairs = zip(sketch.unwritten, fullest, strict=True)
            other = next((other for own, (least, other) in pairs if own > least), writer if sketch.is_blank else None)
            if other is not None:
                yield at, other, sketch


def _camps(members: Sequence[Member]) -> list[list[Member]]:
    camps: list[list[Member]] = []
    for member in members:
        if camp := next((each for each in camps if _agree(each[0][1], member[1])), None):
            camp.append(member)
        else:
            camps.append([member])
    return camps


def _agree(first: Sketch, second: Sketch) -> bool:
    parts = zip(first.sums, second.sums, first.slack, second.slack, strict=False)
    return all(abs(own - other) <= min(slack) for own, other, *slack in parts)


def _strike(tuning: Tuning, at: int, why: str) -> None:
    if tuning.trials[at].ok:
        cause = Cause(Code.OUTPUTS_DIFFER, None, Phase.CHECKING)
        tuning.strike(at, Status.WRONG_ANSWER, f"{why} Give it an expect if it is right.", cause)
