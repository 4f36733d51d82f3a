"""A profile's beginning and end, which need no counters: the binaries, the timing and the device's ceilings."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

from kernelfarm.model.device import Device, DeviceKind
from kernelfarm.model.job import Program
from kernelfarm.model.profile import MOST_ADVICE, NEAR_CEILING, Advice, Bound, LaunchProfile, Profile, Remark
from kernelfarm.model.resources import OccupancyLimit, Resources
from kernelfarm.model.result import Result, Timing
from kernelfarm.model.tasks import Product

# What an empty kernel takes on a GPU is a few microseconds, and an empty call on a CPU a few nanoseconds.
_LAUNCH_S = {DeviceKind.GPU: 5e-6, DeviceKind.CPU: 20e-9}
# A CPU's driver takes a good part of this just to start a block.
_BLOCK_S = 50e-9
# More warps than this seldom hide more latency.
_LOW_OCCUPANCY = 0.5
_RAISING_OCCUPANCY = {
    OccupancyLimit.REGISTERS: "Use fewer registers, as by smaller tiles for each thread or by __launch_bounds__.",
    OccupancyLimit.SHARED_MEMORY: "Use less shared memory for each block, or share it among more threads.",
    OccupancyLimit.BLOCK_SIZE: "Try blocks of 128 or 256 threads.",
    OccupancyLimit.GRID: "Split the work into more blocks, or give it more at once.",
    OccupancyLimit.THREADS: "Share the work among more threads.",
}


def begin(program: Program, uses: Sequence[Resources], products: Sequence[Product]) -> Profile:
    """`uses` has an item for each launch; or for Python, one for each kernel that it was seen to launch."""
    if program.is_python:
        uses = [Resources.worst(uses) if len(program.launches) == 1 else Resources()] * len(program.launches)
    launches = (
        LaunchProfile(each.layer or each.entry, None, math.prod(each.launched_grid) if each.grid else None, used)
        for each, used in zip(program.launches, uses, strict=True)
    )
    return Profile(launches=tuple(launches), remarks=tuple(each for product in products for each in product.remarks))


def with_findings(begun: Profile, found: Profile | None) -> Profile:
    """Add what the device server has measured."""
    return dataclasses.replace(found or Profile(), launches=begun.launches, remarks=begun.remarks)


def conclude(result: Result) -> Result:
    """The result's device has its ceilings by now. Only a job that has passed is explained."""
    profile, timing, device = result.profile, result.timing, result.device
    if not (profile and timing and device):
        return dataclasses.replace(result, profile=None)
    if result.bytes is None and (buffer_bytes := profile.metrics.get("buffer_bytes")):
        result = dataclasses.replace(result, bytes=buffer_bytes)
    profile = dataclasses.replace(profile, launches=_with_shares(profile.launches, timing))
    profile = _with_occupancy(profile, device)
    bound, reason = _find_bound(result, profile, timing, device)
    profile = dataclasses.replace(profile, bound=bound, reason=reason)
    found = () if _is_all_launch(profile, timing, device) else profile.advice
    advice = [*(_with_remark(each, profile.remarks) for each in found), *_advise(profile, timing, device)]
    # Several loops may come from one line.
    distinct = {(each.place, each.text): each for each in sorted(advice, key=lambda each: each.gain)}
    best = sorted(distinct.values(), key=lambda each: -each.gain)[:MOST_ADVICE]
    notes = (*profile.notes, *_lacks(result, profile))
    return dataclasses.replace(result, profile=dataclasses.replace(profile, advice=tuple(best), notes=notes))


def _with_shares(launches: Sequence[LaunchProfile], timing: Timing) -> tuple[LaunchProfile, ...]:
    seconds = [each.median_s for each in timing.launches] or [timing.median_s]
    if len(seconds) != len(launches) or not sum(seconds) > 0:
        return tuple(launches)
    return tuple(dataclasses.replace(it, share=own / sum(seconds)) for it, own in zip(launches, seconds, strict=True))


def _longest(profile: Profile) -> LaunchProfile:
    return max(profile.launches, key=lambda each: each.share or 0)


def _with_occupancy(profile: Profile, device: Device) -> Profile:
    if device.kind != DeviceKind.GPU:  # the device server has counted the busy cores
        return profile
    launch = _longest(profile)
    occupancy, limit = launch.resources.occupancy, launch.resources.occupancy_limit
    if launch.blocks and launch.blocks < device.compute_units:
        occupancy, limit = (occupancy or 1) * launch.blocks / device.compute_units, OccupancyLimit.GRID
    return dataclasses.replace(profile, occupancy=occupancy, occupancy_limit=limit)


def _find_bound(result: Result, profile: Profile, timing: Timing, device: Device) -> tuple[Bound, str]:
    if _is_all_launch(profile, timing, device):
        return Bound.LATENCY, "it takes little longer than starting it does"
    if _has_tiny_blocks(profile, timing, device):
        return Bound.LATENCY, "each of its blocks takes little longer than starting it does"
    # A few cores can't reach the whole processor's rate of arithmetic.
    usable = (profile.occupancy or 1) if device.kind == DeviceKind.CPU else 1
    moved = profile.metrics.get("dram_bytes", result.bytes)
    shares = {
        Bound.ARITHMETIC: _share(result.flops, timing, device.peak_gflop_per_s) / usable,
        Bound.BANDWIDTH: 0 if profile.metrics.get("untouched") else _share(moved, timing, device.peak_gb_per_s),
    }
    if profile.bound != Bound.UNKNOWN:
        # A reading of a CPU's loop is an estimate, which arithmetic near its measured peak overrules.
        if device.kind == DeviceKind.GPU or shares[Bound.ARITHMETIC] < NEAR_CEILING:
            return profile.bound, profile.reason
        del shares[Bound.BANDWIDTH]
    nearest = max(shares, key=shares.__getitem__)
    if shares[nearest] >= NEAR_CEILING:
        whose = "its cores'" if nearest == Bound.ARITHMETIC and usable < 1 else "the device's"
        return nearest, f"it reaches {shares[nearest]:.0%} of {whose} peak {nearest}"
    if device.kind == DeviceKind.GPU and (profile.occupancy or 1) < _LOW_OCCUPANCY / 2:
        return Bound.LATENCY, "it is near neither ceiling, and has too few threads on the device to hide its waits"
    if "dram_bytes" in profile.metrics and "compute_share" in profile.metrics:
        return Bound.LATENCY, f"neither its memory nor its arithmetic units are {NEAR_CEILING:.0%} busy"
    return Bound.UNKNOWN, profile.reason or "it is near no ceiling that is known, and nothing measured says why"


def _is_all_launch(profile: Profile, timing: Timing, device: Device) -> bool:
    return timing.median_s < _LAUNCH_S.get(device.kind, 0) * len(profile.launches)


def _has_tiny_blocks(profile: Profile, timing: Timing, device: Device) -> bool:
    launch = _longest(profile)
    busy_s = timing.median_s * (launch.share or 1) * (profile.occupancy or 1) * device.compute_units
    return device.kind == DeviceKind.CPU and busy_s < _BLOCK_S * (launch.blocks or 0)


def _share(work: float | None, timing: Timing, peak_billions_per_s: float | None) -> float:
    return work / timing.median_s / 1e9 / peak_billions_per_s if work and peak_billions_per_s else 0.0


def _with_remark(advice: Advice, remarks: Sequence[Remark]) -> Advice:
    """Quote the compiler on the loop that begins nearest above that line."""
    if advice.topic not in ("vectorise", "dependency") or not advice.place:
        return advice
    file, line = _split(advice.place)
    above = (each for each in remarks if _split(each.place)[0] == file and _split(each.place)[1] <= line)
    nearest = max(above, key=lambda each: _split(each.place), default=None)
    if not nearest or nearest.vectorised or not nearest.text:
        return advice
    return dataclasses.replace(advice, text=f"{advice.text} The compiler says: {nearest.text.rstrip('.')}.")


def _split(place: str) -> tuple[str, int]:
    file, _, line = place.rpartition(":")
    return file, int(line) if line.isdecimal() and len(line) < 10 else 0


def _advise(profile: Profile, timing: Timing, device: Device) -> Iterator[Advice]:
    """The gains are guesses. Below a ceiling, any of these may be the cause. At one, little else can help."""
    launch, room = _longest(profile), 1.0 if profile.bound in (Bound.LATENCY, Bound.UNKNOWN) else 0.3
    share, hottest = launch.share or 1, next((each.place for each in profile.lines if ":" in each.place), None)
    if _is_all_launch(profile, timing, device):
        yield Advice("launches", "Give each launch more work, or fuse it with its neighbours.", None, 1.0)
        return
    if _has_tiny_blocks(profile, timing, device):
        yield Advice("blocks", f"'{launch.entry}' has {launch.blocks} blocks. Use fewer and larger ones.", None, 1.0)
    for each in (each for each in profile.launches if each.resources.spilled_bytes):
        text = (
            f"'{each.entry}' spills {each.resources.spilled_bytes} bytes of registers. Keep fewer values live at once."
        )
        yield Advice("spills", text, None, 0.4 * (each.share or 1))
    occupancy, limit = profile.occupancy, profile.occupancy_limit
    if occupancy is not None and limit == OccupancyLimit.THREADS:
        said = f"It keeps {round(occupancy * device.compute_units)} of {device.compute_units} cores busy."
        yield Advice("occupancy", f"{said} {_RAISING_OCCUPANCY[limit]}", None, (1 - occupancy) / 2)
    elif occupancy is not None and limit and occupancy < _LOW_OCCUPANCY:
        said = f"'{launch.entry}' can fill only {occupancy:.0%} of the device's threads."
        if limit == OccupancyLimit.GRID:
            said = f"'{launch.entry}' has blocks for only {launch.blocks} of {device.compute_units} compute units."
        yield Advice("occupancy", f"{said} {_RAISING_OCCUPANCY[limit]}", None, (1 - occupancy) * share * room)
    if len(profile.launches) > 1 and launch.share:
        yield Advice("longest_launch", f"Begin with '{launch.entry}', which takes {share:.0%} of the time.", None, 0.05)
    if profile.bound == Bound.BANDWIDTH:
        text = "Move fewer bytes: use narrower types, fuse it with its neighbours, or reuse what a cache holds."
        yield Advice("traffic", text, hottest, 0.3)
    if profile.bound == Bound.ARITHMETIC:
        text = "Do less arithmetic: hoist what repeats, use narrower types, or use the device's matrix instructions."
        yield Advice("arithmetic", text, hottest, 0.1)


def _lacks(result: Result, profile: Profile) -> Iterator[str]:
    assert result.device
    if not (result.device.peak_gb_per_s and result.device.peak_gflop_per_s):
        yield "The device's ceilings aren't known. `kfarm run suite:roofline` on it says why."
    if result.roofline and result.roofline.share > 1:
        causes = "a cache holds its data, it only reads, or the probes ran under load"
        yield f"It is above the roofline, as when {causes}. `kfarm run suite:roofline` runs them again."
    if result.flops is None:
        yield "The benchmark states no flops, so its roofline counts only bytes."
    if result.device.kind == DeviceKind.GPU and profile.occupancy is None:
        yield "Its occupancy isn't known, since its registers or its blocks aren't."
    if result.device.kind == DeviceKind.GPU and _longest(profile).resources.spilled_bytes is None:
        yield "Its compiler doesn't say whether it spills registers."
