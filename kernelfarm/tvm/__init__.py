"""The farm as a runner for TVM's MetaSchedule: tune_tir(..., runner=FarmRunner())."""

import importlib.util

if not importlib.util.find_spec("tvm"):
    raise ModuleNotFoundError("kernelfarm.tvm needs TVM. Install kernelfarm's 'tvm' extra.", name="tvm")

from kernelfarm.tvm.runner import FarmRunner

__all__ = ["FarmRunner"]
