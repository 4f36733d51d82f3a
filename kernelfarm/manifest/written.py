"""A user's manifest, as a benchmark."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from kernelfarm.manifest import sweep
from kernelfarm.manifest.definition import Plan
from kernelfarm.manifest.files import Files
from kernelfarm.manifest.jobs import JobMaker
from kernelfarm.manifest.problems import in_manifest
from kernelfarm.manifest.schema import Case, read_manifest
from kernelfarm.model.job import DEFAULT_TIMEOUT_S, DefineValue, Policy, describe_point

T = TypeVar("T")


class ManifestDefinition:
    def __init__(self, table: Mapping[str, Any], origin: str, root: Path, files: Mapping[str, str | bytes]) -> None:
        with in_manifest(origin):
            self._manifest = manifest = read_manifest(table)
        self.root, self._files = root.resolve(), dict(files)
        self.name, self.origin = manifest.name, origin
        self.size_names, self.define_names = manifest.size_names, manifest.define_names

    def plan(
        self, sizes: Mapping[str, tuple[int, ...]], defines: Mapping[str, tuple[DefineValue, ...]], seed: int
    ) -> Plan:
        manifest, files = self._manifest, Files(self.root, self._files)
        grids = [
            (case.name, _merge(manifest.sizes, case.sizes, sizes), _merge(manifest.defines, case.defines, defines))
            for case in manifest.case or [Case()]
        ]
        with in_manifest(self.origin):
            points = sweep.cross(grids, manifest.where)
            maker = JobMaker(manifest, files, Policy(timeout_s=manifest.timeout or DEFAULT_TIMEOUT_S, seed=seed))
        swept, jobs = sweep.swept_defines(points), []
        for point in points:
            with in_manifest(self.origin, f" (at {describe_point(point.values)})" * (len(points) > 1)):
                jobs.append(maker.job(point, swept))
        return Plan(jobs, files.blobs)


def _merge(defaults: Mapping[str, T], case: Mapping[str, T], overrides: Mapping[str, T]) -> dict[str, T]:
    """The overrides replace those names in every case that has them."""
    return {name: overrides.get(name, values) for name, values in {**defaults, **case}.items()}
