"""Reads a run back from the file that `--json` printed."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from kernelfarm.manifest.text import decode
from kernelfarm.model.errors import UsageError
from kernelfarm.model.overview import Context, RunSummary
from kernelfarm.model.result import Result, Status
from kernelfarm.model.sequential_test import DEFAULT_ALPHA

_UNPAIRED = ("added", "removed", "missing")


def read_saved_run(path: Path) -> tuple[RunSummary, list[Result]]:
    try:
        text = json.dumps(json.loads(decode(path.read_bytes())), ensure_ascii=False)
        return _from_document(json.loads(text.encode(errors="replace")), path.stat().st_mtime)
    except OSError as error:
        raise UsageError(f"{path} can't be read: {error.strerror}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        why = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except KeyError as error:
        why = f"it has no {error}"
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        why = str(error)
    raise UsageError(f"{path} is not what `kfarm run`, `compare`, `regress` or `show` prints with --json: {why}.")


def _from_document(document: Any, saved: float) -> tuple[RunSummary, list[Result]]:
    compared = {each["job"]: _as_versus(each) for each in document.get("comparisons", ())}
    tables = [each | {"versus": compared.get(each["job"])} for each in document["results"]]
    results = TypeAdapter(list[Result]).validate_python(tables)
    context = TypeAdapter(Context).validate_python(
        document["context"] | {key: document.get(key, ()) for key in _UNPAIRED}
    )
    title = ", ".join(dict.fromkeys(each.name for each in results))
    submitted = min((each.lease.start for each in results if each.lease), default=saved)
    counts = len(results) + int(document.get("unfinished", 0)), len(results), sum(it.has_failed for it in results)
    cancelled = sum(each.status == Status.CANCELLED for each in results)
    summary = RunSummary(str(document["run"]), title, submitted, *counts, context=context, cancelled=cancelled)
    return dataclasses.replace(summary, url=TypeAdapter(str | None).validate_python(document.get("url"))), results


def _as_versus(comparison: Any) -> Any:
    """No report shows a comparison's share of alpha, which the file lacks."""
    return comparison | {"ci": comparison["ci"] or (), "baseline": comparison["a"], "alpha": DEFAULT_ALPHA, "family": 1}
