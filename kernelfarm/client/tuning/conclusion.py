"""What searches have found, in words, for the terminal and for the tracker's record."""

import shlex
from collections import Counter
from collections.abc import Sequence

from kernelfarm.client.tuning.result import Tuning
from kernelfarm.model.job import Model, describe_place, describe_point, macro_text
from kernelfarm.model.sequential_test import Verdict
from kernelfarm.model.studies import Conclusion, SearchRecord
from kernelfarm.model.wording import change

_STOPS = {"exhausted": "all that are allowed", "trials": "the limit", "budget": "until the budget ended"}


def conclusion_of(tunings: Sequence[Tuning]) -> Conclusion:
    winners = [describe_point(each.configuration(each.best)) for each in tunings if each.best and each.has_winner]
    if not winners:
        headline = "No winner"
    elif len(tunings) == 1:
        headline = f"The winner is {winners[0]}"
    else:
        headline = f"{len(winners)} of {len(tunings)} searches have a winner"
    return Conclusion(headline, tuple(map(_record_of, tunings)))


def _record_of(tuning: Tuning) -> SearchRecord:
    notes = [describe_confirmation(tuning), describe_doubt(tuning)] if tuning.best else []
    return SearchRecord(
        heading_of(tuning),
        tuple(tuning.searched),
        tuple(each.job for each in tuning.trials if not tuning.is_clients_verdict(each)),
        tuple(filter(tuning.is_clients_verdict, tuning.trials)),
        tuning.best.job if tuning.best else "",
        options_of_best(tuning),
        tuning.has_winner,
        tuning.confirmed,
        tuple(filter(None, (*notes, tuning.problem, describe_trials(tuning)))),
    )


def heading_of(tuning: Tuning) -> str:
    device = tuning.device
    return tuning.title + (f", {describe_place(Model(device.backend, device.name), tuning.pool)}" if device else "")


def options_of_best(tuning: Tuning) -> str:
    defines = tuning.configuration(tuning.best) if tuning.best else {}
    return " ".join(f"-D {shlex.quote(f'{name}={macro_text(value)}')}" for name, value in defines.items())


def describe_doubt(tuning: Tuning) -> str:
    if tuning.doubt:
        return f"The best may well be wrong: {tuning.doubt} Give it an expect."
    if tuning.best and not tuning.best.checked:
        return "It has no expect, so its configurations were checked only against one another."
    return ""


def describe_trials(tuning: Tuning) -> str:
    statuses = ", ".join(
        f"{number} {status}" for status, number in Counter(each.status for each in tuning.trials).items()
    )
    resumed = f"{tuning.resumed} from an earlier search" if tuning.resumed else None
    notes = [tuning.strategy, _STOPS.get(tuning.stop), resumed]
    return f"tried {len(tuning.trials)} of {tuning.space} ({'; '.join(filter(None, notes))}): {statuses}"


def describe_confirmation(tuning: Tuning) -> str:
    compared = tuning.comparison
    if tuning.runner_up and (ratios := sorted(tuning.energy_ratios)):
        rival = describe_point(tuning.configuration(tuning.runner_up))
        ending = "confirmed" if tuning.confirmed else "too close to call"
        return f"Measured in turn with {rival}, its energy is {change(ratios[0])} to {change(ratios[-1])}: {ending}."
    if not (tuning.runner_up and compared and compared.ratio):
        return "It has not been compared with a runner-up."
    # B is the configuration that the search ranked first. If B proved slower, the best is A, so invert the ratio.
    power = -1 if compared.verdict == Verdict.SLOWER else 1
    interval = " to ".join(map(change, sorted(each**power for each in compared.ci or ())))
    rival = describe_point(tuning.configuration(tuning.runner_up))
    figures = f"Timed in turn with {rival}, its time is {change(compared.ratio**power)}"
    figures += f" ({interval})" if interval else ""
    endings = {
        Verdict.FASTER: "confirmed",
        Verdict.SLOWER: "confirmed, though the search had them the other way round",
        Verdict.SAME: "a tie",
        Verdict.INCONCLUSIVE: "too close to call",
    }
    return f"{figures}." if tuning.doubt else f"{figures}: {endings[compared.verdict]}."
