"""A device's power while it runs a kernel without pause."""

from collections.abc import Callable

from kernelfarm_device_server.backends.meters import Meter, MeterError

# A card's counter moves only every 20 to 100 ms. So it is read after each short burst, and the span runs from one of
# its moves to another.
BURST_S, _SPAN_S = 0.005, 0.5
# Clocks and power take this long to rise.
_LEAD_IN_S = 0.1
_PATIENCE_S = 2.0


def mean_watts(meter: Meter, burst: Callable[[], None], clock: Callable[[], float]) -> float:
    def run_to_next_move(not_before: float) -> tuple[float, float]:
        joules = meter.read_joules()
        while True:
            began = clock()
            burst()
            before, joules, now = joules, meter.read_joules(), clock()
            if now >= not_before and joules > before:
                return joules, now
            if began > not_before + _PATIENCE_S:
                raise MeterError(f"{meter.name}'s counter of energy doesn't move.")

    first_joules, start = run_to_next_move(clock() + _LEAD_IN_S)
    last_joules, end = run_to_next_move(start + _SPAN_S)
    if last_joules <= first_joules:
        raise MeterError(f"{meter.name}'s counter of energy went backwards.")
    return (last_joules - first_joules) / (end - start)
