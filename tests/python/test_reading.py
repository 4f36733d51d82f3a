"""What a client makes of a .py file, which it never imports."""

import subprocess
import sys

import pytest

import kernelfarm as kf
from kernelfarm.manifest.plan import make_plan
from kernelfarm.model.job import Requirements
from kernelfarm.model.validation import validate_job
from tests.support.environments import write

FUNCTIONS = "\ndef inputs(**given): ...\ndef reference(x): ...\ndef kernel(x): ...\n"


def jobs_of(path, **sizes):
    jobs = make_plan([kf.load(path)], sizes, {}).jobs
    for job in jobs:
        validate_job(job)
    return jobs


def test_settings_are_literals_with_arithmetic_and_earlier_constants(tmp_path):
    text = """
        ROWS, UNKNOWN = 1 << 4, compute()
        SIZES: dict = dict(rows=2 * ROWS, n=range(2, 5), cells="rows * n")
        DEFINES = {"KIND": ("a", "b")}
        WHERE = "n != 3"
        FLOPS, BYTES = "2 * cells", 1e3
        RTOL = [None, "1 / n"]
        TIMEOUT = 7
    """.replace("\n        ", "\n")
    jobs = jobs_of(write(tmp_path, text + FUNCTIONS))
    assert [each.title for each in jobs] == [f"k rows=32 n={n} cells={32 * n} KIND={it}" for n in (2, 4) for it in "ab"]
    assert (jobs[0].flops, jobs[0].bytes, jobs[0].policy.timeout_s) == (128, 1000, 7)
    assert (jobs[0].problem.rtol, jobs[0].problem.atol) == (("", "0.5"), ())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("SIZES = {'n': [2**i for i in range(3)]}" + FUNCTIONS, "SIZES: line 1 is read without being run"),
        ("DEFINES = {'T': torch.half}" + FUNCTIONS, 'Name a dtype by a string, such as "float16"'),
        ("SIZES = {'n': 1}\nSIZES['n'] = 2" + FUNCTIONS, "SIZES: line 2"),
        ("if big:\n    ATOL = 1" + FUNCTIONS, "ATOL: line 1"),
        ("SIZES = {'n': -1}" + FUNCTIONS, "a size is a whole number"),
        ("RTOL = -1" + FUNCTIONS, "RTOL: a tolerance is 0 or more"),
        ("def inputs(): ...\ndef kernel(x): ...", "it has no function 'reference'"),
        ("inputs = reference = 1\ndef kernal(x): ...", "k.py:NAME. Did you mean 'kernal'?"),
        ("DEFINES = {'BLOCK': [1, 2]}\ninputs = reference = kernel = abs", "no function has a parameter of that name"),
        ("# /// script\n# dependencies = ['torch>>2']\n# ///" + FUNCTIONS, "the script header of k.py can't be read"),
        ("# /// script\n# dependencies = []" + FUNCTIONS, "no closing line"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(tmp_path, text, words):
    with pytest.raises(kf.ManifestError) as refusal:
        jobs_of(write(tmp_path, text))
    assert words in str(refusal.value)


def test_what_travels_and_what_is_required(tmp_path):
    text = """
        # /// script
        # requires-python = ">=3.11"
        # dependencies = ["einops >= 0.7"]
        # ///
        import os, triton.language as tl
        from ops.fused import add
        from ..shared import table
        try:
            import flash_attn
        except ImportError:
            import fallback
        SOURCE, SECRET = open("k.cu").read(), "token.json"
        def plot():
            import matplotlib
        if __name__ == "__main__":
            import pytest, script_only
    """.replace("\n        ", "\n")
    files = {"ops/__init__.py": "", "ops/fused.py": "import scipy\nfrom . import tiles", "ops/tiles.py": ""}
    files |= {"fallback.py": "import rare", "k.cu": '#include "k.cuh"', "k.cuh": "", "../shared.py": ""}
    for name, content in (files | {"token.json": "", "script_only.py": "", "ops/unused.py": ""}).items():
        write(tmp_path / "bench", content, name)
    (job,) = jobs_of(write(tmp_path / "bench", text + FUNCTIONS))
    assert {file.path for file in job.files()} == {"k.py", *files}
    assert job.backends == ("cpu", "cuda", "rocm")
    assert job.programs[0].requirements == Requirements(("scipy", "torch", "triton"), ("einops>=0.7",), ">=3.11")


@pytest.mark.parametrize(("imported", "backends"), [("numpy", ("cpu",)), ("cupy", ("cuda", "rocm"))])
def test_a_file_runs_where_its_arrays_can_be(tmp_path, imported, backends):
    assert jobs_of(write(tmp_path, f"import {imported}" + FUNCTIONS))[0].backends == backends


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_is_the_same_job(tmp_path, encoding):
    text = "# /// script\n# dependencies = ['a']\n# ///\n# µs\nSIZES = {'n': 3}" + FUNCTIONS
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved/k.py").write_text(text, encoding, newline="\r\n")
    assert jobs_of(tmp_path / "saved/k.py") == jobs_of(write(tmp_path, text))


def test_a_folder_gives_only_its_manifests(tmp_path):
    write(tmp_path, FUNCTIONS)
    with pytest.raises(kf.UsageError, match=r"A \.py benchmark is named by itself"):
        kf.load_all(tmp_path)


def test_the_client_imports_neither_the_file_nor_a_framework(tmp_path):
    path = write(tmp_path, "import torch, triton\nraise SystemExit(3)" + FUNCTIONS)
    code = f"""
import sys, kernelfarm as kf, kernelfarm_tracker.server
from kernelfarm.manifest.plan import make_plan
assert make_plan([kf.load({str(path)!r})], {{}}, {{}}).jobs
assert not {{"torch", "triton"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("launches", "words"),
    [
        ('{ source = "k.py", entry = "f", returns = ["x"] }', "'x' is no output"),
        ('{ source = "k.py", entry = "f", returns = ["z"] }', "'z' is not in [args]"),
        ('{ source = "k.c", entry = "f", returns = ["y"] }', "only a Python entry returns"),
        ('{ source = "k.c", entry = "f", args = ["y"] }, { source = "k.py", entry = "f" }', "can't share a process"),
    ],
)
def test_a_manifests_mistakes(tmp_path, launches, words):
    write(tmp_path, "", "k.c", k="")
    args = 'args.x = { dtype = "int8", shape = [1] }\nargs.y = { dtype = "int8", shape = [1], expect = "x" }\n'
    with pytest.raises(kf.ManifestError) as refusal:
        jobs_of(write(tmp_path, f"{args}launch = [{launches}]", "k.toml"))
    assert words in str(refusal.value)
