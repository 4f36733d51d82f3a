"""Times a call on the host that starts work on a GPU, on any stream.

It also runs in users' Python environments, so it imports no binding of CUDA's or of HIP's.
"""

import time
from collections.abc import Callable
from typing import Any, Protocol

from kernelfarm.model.causes import Code, Warned
from kernelfarm.model.result import Timer
from kernelfarm_device_server.backends import cupti
from kernelfarm_device_server.backends.interface import Reading

# The span on which the two timers are compared. It is long beside the waits around it, which take some 50 µs.
_CHECKED_SPAN_S = 2e-3
# What the two may differ by: their clocks' rates, and an event's resolution of about 1 µs.
_RATE_TOLERANCE, _SLACK_S = 0.02, 5e-6


class Events(Protocol):
    def create_event(self) -> Any: ...

    def record(self, event: Any) -> None: ...

    def elapsed_ms(self, start: Any, end: Any) -> float: ...

    def synchronize(self) -> None:
        """Wait for every stream of the device."""


class CallTimer:
    """By CUPTI if that works and agrees with the events. Otherwise by events, with a wait for the device between them.

    `touch_device` starts a little work on the device. `timer` is settled here, and doesn't change.
    """

    def __init__(self, events: Events, touch_device: Callable[[], object], *, has_cupti: bool) -> None:
        self._events, self._first, self._last = events, events.create_event(), events.create_event()
        self._cupti: cupti.Cupti | None = None
        self._why_not_cupti = ""
        self._has_lost_records = self._has_launched_nothing = self._has_seen_work = False
        if has_cupti:
            try:
                self._cupti = cupti.load()
                self._cupti.start()
                self._check_against_events(self._cupti, touch_device)
            except cupti.CuptiError as error:
                self._why_not_cupti = f" ({error})"
                self.close()
        self.timer = Timer.CUPTI if self._cupti else Timer.DEVICE

    def time(self, call: Callable[[], object]) -> Reading:
        """Make the call once. Earlier work is waited for, and isn't counted.

        A reading whose records are incomplete has a device_s of 0, which a Stopwatch rejects and takes again.
        A call in which CUPTI sees no work has no device_s, which leaves the host's clock. After any call that did have
        work, it has 0 instead, so that one series of samples never mixes the two clocks.
        """
        self._events.synchronize()
        return self._time_by_cupti(self._cupti, call) if self._cupti else self._time_by_events(call)

    def warnings(self) -> list[Warned]:
        found = []
        if self.timer != Timer.CUPTI:
            said = "whole calls are timed by events, so these times include the delays of launching and of waiting"
            found.append(Warned(Code.LAUNCH_DELAY, said + self._why_not_cupti))
        if self._has_lost_records:
            said = "CUPTI lost some of the records of a call, so its time for that call wasn't used"
            found.append(Warned(Code.TIMER_VALUES_DROPPED, said))
        if self._has_launched_nothing:
            said = "a call started no kernel, copy or memset on the device, so CUPTI couldn't time it"
            found.append(Warned(Code.LAUNCH_DELAY, said))
        return found

    def close(self) -> None:
        """Stop tracing, which slows every launch in this process."""
        if self._cupti:
            self._cupti.stop()
        self._cupti = None

    def _time_by_events(self, call: Callable[[], object]) -> Reading:
        events, start = self._events, time.perf_counter()
        events.record(self._first)
        call()
        events.synchronize()  # an event follows only its own stream's work
        events.record(self._last)
        events.synchronize()
        host_s = time.perf_counter() - start
        return Reading(events.elapsed_ms(self._first, self._last) * 1e-3, host_s)

    def _time_by_cupti(self, tracer: cupti.Cupti, call: Callable[[], object]) -> Reading:
        earlier = _collect(tracer)
        start = time.perf_counter()
        call()
        self._events.synchronize()
        host_s = time.perf_counter() - start
        activity = _collect(tracer)
        # If the first collection has failed, the second may hold the records of earlier work.
        if not (earlier and activity and activity.is_complete):
            self._has_lost_records = True
            return Reading(0.0, host_s)
        self._has_launched_nothing |= not activity.records
        self._has_seen_work |= bool(activity.records)
        return Reading(activity.span_s if self._has_seen_work else None, host_s)

    def _check_against_events(self, tracer: cupti.Cupti, touch_device: Callable[[], object]) -> None:
        """CUPTI's span of two pieces of work must lie between those of the events inside and outside the two."""
        events = self._events
        inner = events.create_event(), events.create_event()
        touch_device()  # the first use of a kernel, or of tracing, is slow and would loosen the bounds
        events.synchronize()
        tracer.collect()
        for before, after, pause_s in ((self._first, inner[0], _CHECKED_SPAN_S), (inner[1], self._last, 0)):
            events.record(before)
            events.synchronize()
            touch_device()
            events.synchronize()
            events.record(after)
            events.synchronize()
            time.sleep(pause_s)
        activity = tracer.collect()
        if activity.records < 2 or not activity.is_complete:
            raise cupti.CuptiError("CUPTI's records miss some of the device's work")
        least_s, most_s = events.elapsed_ms(*inner) * 1e-3, events.elapsed_ms(self._first, self._last) * 1e-3
        if (
            not least_s * (1 - _RATE_TOLERANCE) - _SLACK_S
            <= activity.span_s
            <= most_s * (1 + _RATE_TOLERANCE) + _SLACK_S
        ):
            bounds = f"{least_s:.3g} to {most_s:.3g} s"
            raise cupti.CuptiError(f"CUPTI gave {activity.span_s:.3g} s for work that took {bounds} by the events")


def _collect(tracer: cupti.Cupti) -> cupti.Activity | None:
    try:
        return tracer.collect()
    except cupti.CuptiError:
        return None
