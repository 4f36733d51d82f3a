"""The command that lists the built-in benchmarks."""

from typing import TYPE_CHECKING, Any

from kernelfarm.cli import options as opt
from kernelfarm.cli.following import print_json

if TYPE_CHECKING:
    from kernelfarm.operators.catalog import Operator

_ABOUT_SIZES = "Set sizes with -s. One in brackets has the value of the size that it is named after, unless it is set."
_ABOUT_DEFINES = "Sweep defines with -D. Their defaults come from the target, and `kfarm build --json` shows them."


def ops(as_json: opt.Json = False) -> None:
    """List the built-in operators, networks and suites, with their sizes."""
    from kernelfarm.operators.catalog import NETWORKS, OPERATORS, SUITES

    described = [_describe(operator) for operator in OPERATORS.values()]
    if as_json:
        print_json(
            {"operators": described, "suites": [{"name": name, **suite._asdict()} for name, suite in SUITES.items()]}
        )
        return
    from kernelfarm.cli.terminal import console, table, text

    singles = table("operator", "computes, with its sizes and its defines")
    networks = table("network", "model", "sizes", "parameters", "GFLOP", numeric=["parameters", "GFLOP"])
    for each in described:
        name = f"op:{each['name']}"
        sizes = " ".join(f"[{size}]" if value is None else f"{size}={value}" for size, value in each["sizes"].items())
        if each["name"] in NETWORKS:
            networks.add_row(
                *map(text, (name, each["summary"], sizes, f"{each['parameters']:,}", f"{each['flops'] / 1e9:.2f}"))
            )
        else:
            singles.add_row(text(name), text(each["summary"]))
            singles.add_row("", text(sizes, "cyan"))
            singles.add_row("", text(" ".join(each["defines"]), "dim"))
    suites = table("suite", "runs")
    for name, suite in SUITES.items():
        suites.add_row(text(f"suite:{name}"), text(suite.summary))
    singles.columns[0].no_wrap = networks.columns[0].no_wrap = True
    console().print(singles, "", networks, "", suites, "", _ABOUT_SIZES, _ABOUT_DEFINES, sep="\n")


def _describe(operator: "Operator") -> dict[str, Any]:
    from kernelfarm.operators.catalog import NETWORKS

    network = NETWORKS.get(operator.name)
    layers = network.graph(1, network.image).layers if network else None
    return {
        **{name: getattr(operator, name) for name in ("name", "summary", "sizes", "defines")},
        "parameters": layers and sum(layer.parameters for layer in layers),
        "flops": layers and sum(layer.flops for layer in layers),
    }
