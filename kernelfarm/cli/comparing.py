"""The commands that give verdicts."""

from typing import Annotated, Any

from typer import Argument, Option

from kernelfarm.cli import options as opt
from kernelfarm.cli.following import View, conclude, open_farm, users_prints_on_stderr
from kernelfarm.model.evidence import DEFAULT_ALPHA

_SIDE = "A BENCH, PATH@REVISION, a run's id, or baseline:NAME."
Margin = Annotated[
    float | None, Option(metavar="FRACTION", help="A smaller change is 'same'. Default: the manifest's, or 0.02.")
]
Alpha = Annotated[float, Option(metavar="P", help="The most probable that the whole run raises a false alarm.")]
Budget = Annotated[
    float | None,
    Option(metavar="SECONDS", help="For each comparison's replicates. Default: 20, or more for slow kernels."),
]
FailOn = Annotated[str, Option(metavar="slower|inconclusive", help="The mildest verdict that exits 1.")]
ReplicateSamples = Annotated[int | None, Option(metavar="N", help="Of each side, in each replicate.")]


def compare(
    a: Annotated[str, Argument(metavar="A", help=f"The old kernel. {_SIDE}")],
    b: Annotated[str, Argument(metavar="B", help="The new one, likewise.")],
    **options: Any,
) -> None:
    """Say whether B is slower than A, by timing them in turn on the same device."""
    _judge("submit_compare", a, b, **options)


def regress(
    benches: opt.Benches,
    baseline: Annotated[str, Option(metavar="NAME", help="From `kfarm baseline save`.")],
    **options: Any,
) -> None:
    """Run a baseline's jobs again beside today's, and exit 1 on a slowdown or a failed job."""
    _judge("submit_regress", benches, baseline, **options)


def _judge(
    method: str,
    *sides: object,
    on: opt.On = None,
    margin: Margin = None,
    budget: Budget = None,
    alpha: Alpha = DEFAULT_ALPHA,
    fail_on: FailOn = "slower",
    sizes: opt.Sizes = None,
    defines: opt.Defines = None,
    samples: ReplicateSamples = None,
    warmup: opt.Warmup = None,
    cache: opt.Cache = None,
    timeout: opt.Timeout = None,
    build_timeout: opt.BuildTimeout = None,
    wait_for_device: opt.WaitForDevice = None,
    seed: opt.Seed = None,
    priority: opt.Priority = 0,
    labels: opt.Labels = None,
    detach: opt.Detach = False,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
    as_json: opt.Json = False,
) -> None:
    from kernelfarm.client.outcomes import failing_verdicts

    failing_verdicts(fail_on)
    chosen = opt.read_choices(sizes, defines, labels)
    with open_farm(tracker, ca, detach) as farm:
        with users_prints_on_stderr():
            started = getattr(farm, method)(
                *sides,
                on=on,
                margin=margin,
                budget=budget,
                alpha=alpha,
                samples=samples,
                warmup=warmup,
                cache=cache,
                timeout=timeout,
                build_timeout=build_timeout,
                wait_for_device=wait_for_device,
                seed=seed,
                priority=priority,
                **chosen,
            )
        conclude(started, View(as_json, fail_on=fail_on), detach)


opt.pass_on_options(_judge, compare, regress)
