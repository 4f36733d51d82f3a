"""The commands that help to write a manifest."""

import shlex
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from kernelfarm.cli import options as opt
from kernelfarm.cli.following import print_json
from kernelfarm.model.errors import UsageError

TEMPLATE = Path(__file__).with_name("template")


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="It is made if need be.")] = Path(),
    as_json: opt.Json = False,
) -> None:
    """Write a small benchmark to start from."""
    copies = {folder / source.name: source for source in sorted(TEMPLATE.iterdir())}
    if taken := [path for path in copies if path.exists()]:
        raise UsageError(f"{taken[0]} exists already, so nothing was written. Name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, source in copies.items():
            path.write_bytes(source.read_bytes())
    except OSError as error:
        raise UsageError(f"{error.filename} can't be written: {error.strerror}.") from None
    if as_json:
        print_json({"files": list(map(str, copies))})
    else:
        manifest = next(path for path in copies if path.suffix == ".toml")
        print(f"Wrote {', '.join(map(str, copies))}.\nRun it with: kfarm run {shlex.quote(str(manifest))}")


def schema() -> None:
    """Print the JSON Schema of manifests, for an editor to check and complete them with."""
    print(resources.files("kernelfarm.manifest").joinpath("manifest.schema.json").read_text("utf-8"), end="")
