"""Takes readings, and rejects those that can't be true."""

from collections.abc import Callable

from kernelfarm.model.causes import Code, Warned
from kernelfarm.model.result import Timer
from kernelfarm_device_server.backends.interface import Reading

# No device starts and ends a kernel this quickly. Some drivers report 1 ns for everything.
SHORTEST_DEVICE_S = 20e-9
# The device's span lies inside the host's, give or take their rates and granularity.
HOST_RATIO, HOST_SLACK_S = 1.05, 5e-6
TRIES = 3
# A reading of zero means less than one tick of the host's clock.
HOST_TICK_S = 1e-9


class BrokenTimerError(Exception):
    """The device's timer has been given up. Samples taken with it should be taken again."""


class Stopwatch:
    def __init__(self, timer: Timer = Timer.DEVICE) -> None:
        self.timer = timer
        # The host's side of each reading that take() has accepted.
        self.host_times: list[float] = []
        self._rejected = 0
        self._last_rejected: Reading | None = None
        self._broken = False

    def seconds(self, reading: Reading) -> float:
        """Return the best value that one reading has."""
        if self.timer != Timer.HOST and reading.device_s is not None and is_possible(reading):
            return reading.device_s
        return reading.host_s or HOST_TICK_S

    def take(self, read: Callable[[], Reading]) -> float:
        for _ in range(TRIES):
            reading = read()
            if reading.device_s is None:
                self.timer = Timer.HOST
            if self.timer == Timer.HOST or is_possible(reading):
                self.host_times.append(reading.host_s)
                return self.seconds(reading)
            self._rejected, self._last_rejected = self._rejected + 1, reading
        self.timer, self._broken = Timer.HOST, True
        raise BrokenTimerError

    def warnings(self) -> list[Warned]:
        if self._last_rejected is None:
            return []
        example = "{:.3g} s for a launch that took {:.3g} s by the host's clock".format(*self._last_rejected)
        if self._broken:
            said = f"the device's timer is broken ({example}), so these times include the launch's delay"
            return [Warned(Code.BROKEN_TIMER, said)]
        said = f"{self._rejected} impossible timer values were dropped, such as {example}"
        return [Warned(Code.TIMER_VALUES_DROPPED, said)]


def is_possible(reading: Reading) -> bool:
    longest = reading.host_s * HOST_RATIO + HOST_SLACK_S
    return reading.device_s is not None and SHORTEST_DEVICE_S <= reading.device_s <= longest
