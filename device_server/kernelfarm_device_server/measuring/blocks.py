"""One replicate's samples: the sides take short turns, in an order drawn anew for each block."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelfarm_device_server.measuring.sampling import Clock

# The evidence is in the number of replicates, so each is only as long as it takes to outlast a burst of noise.
REPLICATE_S = 0.1
FEWEST_BLOCKS = 3
SAMPLES_PER_TURN = 2
MOST_SAMPLES = 500


@dataclass(frozen=True)
class Contender:
    sample: Callable[[], float]
    # The other side's turn has evicted its code and data, which a short kernel must first fetch again.
    needs_lead_in: bool


def take_turns(
    sides: Sequence[Contender], count: int | None, clock: Clock, deadline: float, chance: random.Random
) -> list[list[float]]:
    """Return as many samples of one side as of the other: `count`, if that is given."""
    samples: list[list[float]] = [[] for _ in sides]
    start, blocks = clock(), 0
    per_turn = SAMPLES_PER_TURN if all(side.needs_lead_in for side in sides) else 1
    while True:
        wanted = per_turn if count is None else min(per_turn, count - len(samples[0]))
        for number in chance.sample(range(len(sides)), len(sides)):
            if sides[number].needs_lead_in:
                sides[number].sample()
            samples[number] += [sides[number].sample() for _ in range(wanted)]
        blocks, now = blocks + 1, clock()
        if count is not None:
            is_enough = len(samples[0]) >= count
        else:
            out_of_time = now + 2 * (now - start) / blocks > deadline
            is_long = blocks >= FEWEST_BLOCKS and (now - start >= REPLICATE_S or len(samples[0]) >= MOST_SAMPLES)
            is_enough = is_long or out_of_time
        if is_enough:
            return samples
