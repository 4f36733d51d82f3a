"""Real TVM, on the llvm target, as a client of the farm."""

import gzip
import io
import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest

import kernelfarm as kf
from kernelfarm.model.tvm_archive import MAX_UNPACKED_BYTES
from tests.support import drivers, tools
from tests.support.processes import wait_until

pytestmark = pytest.mark.needs("tvm")

if not tools.missing("tvm"):
    import tvm
    from tvm import te, topi
    from tvm.s_tir import meta_schedule as ms

    from kernelfarm.tvm import FarmRunner

    ONCE = ms.runner.EvaluatorConfig(number=1, repeat=1, min_repeat_ms=0)

VECTORS = 'x: T.Buffer((1024,), "float32"), y: T.Buffer((1024,), "float32")'
ADD_ONE = "for i in range(1024):\n    y[i] = x[i] + T.float32(1)"
TEMPORARY = 't = T.alloc_buffer((1024,), "float32")\n'
CORES = sorted(os.sched_getaffinity(0))


def function(body, parameters=VECTORS):
    text = f"@T.prim_func(s_tir=True)\ndef main({parameters}):\n{textwrap.indent(body, '    ')}"
    return tvm.script.from_source(text)


def tar_of(**members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


@pytest.fixture
def candidate(tmp_path):
    def build(workload, target="llvm", suffix=".tar", told=None):
        workload = function(workload) if isinstance(workload, str) else workload
        path = Path(tempfile.mkdtemp(dir=tmp_path), f"built{suffix}")
        if isinstance(workload, bytes):
            path.write_bytes(workload)
            told = function(ADD_ONE)
        else:
            tvm.tirx.build(workload, target=target).export_library(str(path))
        return ms.runner.RunnerInput(str(path), "cpu", ms.arg_info.ArgInfo.from_prim_func(told or workload))

    return build


def errors_of(runner, *candidates):
    results = [future.result() for future in runner.run(list(candidates))]
    assert all(bool(each.run_secs) != bool(each.error_msg) for each in results)
    return [each.error_msg and str(each.error_msg) for each in results]


def test_tune_tir_takes_the_farm_as_its_runner(farm, tmp_path, monkeypatch):
    # TVM would parse every tensor intrinsic, which takes most of a minute. This target uses none.
    monkeypatch.setitem(sys.modules, "tvm.s_tir.tensor_intrin", types.ModuleType("tensor_intrin"))
    a, b = (te.placeholder((64, 64), name=name) for name in "ab")
    k = te.reduce_axis((0, 64))
    matmul = te.create_prim_func([a, b, te.compute((64, 64), lambda i, j: te.sum(a[i, k] * b[k, j], k), name="c")])
    labels = {"tuning": tmp_path.name}
    database = ms.tune_tir(
        matmul,
        tvm.target.Target({"kind": "llvm", "num-cores": len(CORES)}),
        str(tmp_path),
        max_trials_global=4,
        # The default build parses them too, and the default model needs XGBoost.
        builder=ms.builder.LocalBuilder(
            max_workers=1, timeout_sec=150, f_build=lambda mod, target, _: tvm.tirx.build(mod, target=target)
        ),
        cost_model="random",
        strategy="replay-trace",
        seed=1,
        runner=FarmRunner(farm, reference=matmul, labels=labels),
    )
    (run,) = farm.runs(labels=labels)
    results = farm.get(run.run).results
    assert [(each.status, each.checked) for each in results] == [("ok", True)] * 4
    recorded = [float(seconds) for record in database.get_all_tuning_records() for seconds in record.run_secs]
    assert sorted(recorded) == pytest.approx(sorted(each.timing.median_s for each in results))


def test_a_bad_candidate_costs_only_itself(farm, candidate):
    bad = {
        "crashed: .*SIGABRT": 'T.call_extern("int32", "abort")',
        "memory_error: .*'arg1'": ADD_ONE + "\nfor i in range(2048):\n    y[i] = T.float32(0)",
        "memory_error: .*read or wrote.*'arg0'": ADD_ONE.replace("x[i]", "x[i + 512]"),
        "memory_error: .*its input 'arg0'": ADD_ONE + "\nx[3] = T.float32(7)",
        "wrong_answer: .*arg1": ADD_ONE.replace("+", "-"),
        "crashed: .*RuntimeError: no luck": 'for i in T.parallel(1024):\n    assert i < 1000, "no luck"',
        "invalid: .*has no function 'absent'": 'T.call_packed("absent")',
        "crashed: .*SIGSEGV": TEMPORARY + "for i in range(1040):\n    t[i] = x[0]\n" + ADD_ONE.replace("x[", "t["),
    }
    good, right = candidate(ADD_ONE), function(ADD_ONE)
    batch = {pattern: candidate(body) for pattern, body in bad.items()}
    shorter = function(ADD_ONE.replace("1024", "512"), VECTORS.replace("1024", "512"))
    batch[r"invalid: .*ValueError: Invalid x\.shape\[0\].*expected 512"] = candidate(shorter, told=right)
    runner = FarmRunner(farm, evaluator_config=ONCE, reference=right)
    errors = errors_of(runner, *(each for one in batch.values() for each in (one, good)))
    assert errors[1::2] == [None] * len(batch)
    for pattern, error in zip(batch, errors[::2], strict=True):
        assert re.match(pattern, error or "", re.DOTALL), (pattern, error)


def test_with_no_reference_a_candidate_must_agree_with_its_batch(farm, candidate):
    good, wrong, idle = map(candidate, (ADD_ONE, ADD_ONE.replace("+", "-"), "T.evaluate(0)"))
    scribbler, runner = candidate(ADD_ONE + "\nx[3] = T.float32(7)"), FarmRunner(farm, evaluator_config=ONCE)
    errors = errors_of(runner, wrong, good, idle, good, scribbler)
    assert [each and each.partition(" differs")[0] for each in errors] == [
        *("wrong_answer: its 'arg1'", None, "wrong_answer: its 'arg1'", None, "wrong_answer: its 'arg0'")
    ]
    assert ["no answer has a majority" in each for each in errors_of(runner, good, wrong)] == [True, True]
    with pytest.warns(UserWarning, match="no other to be checked against"):
        errors_of(runner, good)


@pytest.mark.filterwarnings("ignore:a candidate had no other")
def test_run_returns_before_a_hanging_candidate_times_out(farm, candidate):
    hanging, good = candidate('T.call_extern("int32", "pause")'), candidate(ADD_ONE)
    artifact = Path(good.artifact_path).read_bytes()
    (stuck,) = FarmRunner(farm, evaluator_config=ONCE, timeout=2).run([hanging])
    assert not stuck.done()
    (fine,) = FarmRunner(farm, evaluator_config=ONCE).run([good])
    assert Path(good.artifact_path).read_bytes() == artifact
    shutil.rmtree(Path(good.artifact_path).parent)  # as TVM's callback does
    wait_until(stuck.done)
    assert stuck.result().error_msg.startswith("timeout: the job reached its limit of 2 s")
    assert not fine.result().error_msg
    assert "can't be read: No such file" in errors_of(FarmRunner(farm), good)[0]


def test_a_candidate_finds_nothing_in_the_last_ones_temporaries(farm, candidate):
    fill, copy = ADD_ONE.replace("y[", "t["), "\nfor i in range(1024):\n    y[1023 - i] = t[1023 - i]"
    honest, lazy = candidate(TEMPORARY + fill + copy), candidate(TEMPORARY + fill.replace("1024", "8") + copy)
    errors = errors_of(FarmRunner(farm, evaluator_config=ONCE, reference=function(ADD_ONE)), honest, lazy)
    assert errors[0] is None
    assert errors[1].startswith("wrong_answer")


def test_answers_are_checked_as_far_as_the_user_says(farm, candidate):
    accumulate = function("for i in range(1024):\n    y[i] = y[i] + x[i]")
    batch = candidate(accumulate), candidate(ADD_ONE)
    by_numpy = {"x": {}, "y": {"role": "inout", "expect": "x + y"}}
    for checks in ({"reference": tvm.IRModule({"main": accumulate})}, {"args": by_numpy}):
        right, wrong = errors_of(FarmRunner(farm, evaluator_config=ONCE, **checks), *batch)
        assert (right, wrong[:12]) == (None, "wrong_answer")
    near = candidate(function("for i in range(1024):\n    y[i] = y[i] + x[i] + 0.05"))
    assert errors_of(FarmRunner(farm, evaluator_config=ONCE, reference=accumulate, atol=0.1), near) == [None]
    assert errors_of(FarmRunner(farm, evaluator_config=ONCE, reference=accumulate), near)[0].startswith("wrong_answer")


@pytest.mark.filterwarnings("ignore:a candidate had no other")
def test_the_evaluators_settings_become_the_farms(farm, candidate):
    config = ms.runner.EvaluatorConfig(number=1, repeat=2, min_repeat_ms=0, enable_cpu_cache_flush=True)
    (future,) = FarmRunner(farm, evaluator_config=config).run([candidate(ADD_ONE)])
    seconds = [float(each) for each in future.result().run_secs]
    timing = farm.get("last").results[0].timing
    assert (timing.cache, timing.stop, list(timing.samples_s)) == ("cold", "fixed", pytest.approx(seconds))
    assert len(seconds) == 2


@pytest.mark.needs("c++")
def test_other_types_library_calls_and_shared_libraries(farm, candidate):
    x = te.placeholder((8, 32), "float32")
    ordered = te.create_prim_func([x, topi.sort(x)])
    half, counts = te.placeholder((40,), "float16"), te.placeholder((), "int64")
    mixed = te.create_prim_func([half, counts, te.compute((40,), lambda i: half[i] * 99 > counts().astype("float16"))])
    workload = tvm.IRModule({"ordered": ordered, "mixed": mixed})
    batch = candidate(ordered), candidate(mixed, suffix=".so"), candidate(mixed)
    assert errors_of(FarmRunner(farm, evaluator_config=ONCE, reference=workload), *batch) == [None] * 3


def test_a_parallel_loop_may_call_a_function_that_has_one(farm, candidate):
    nested = tvm.script.from_source(f"""
@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def part(xs: T.handle("float32"), ys: T.handle("float32"), start: T.int32) -> T.int32:
        x = T.decl_buffer((1024,), "float32", data=xs)
        y = T.decl_buffer((1024,), "float32", data=ys)
        for i in T.parallel(256):
            y[start + i] = x[start + i] + T.float32(1)
        return 0

    @T.prim_func(s_tir=True)
    def main({VECTORS}):
        for i in T.parallel(4):
            Module.part(x.data, y.data, 256 * i)
""")
    runner = FarmRunner(farm, evaluator_config=ONCE, reference=function(ADD_ONE))
    assert errors_of(runner, candidate(nested, told=nested["main"])) == [None]


def cores_seen(farm, candidate, on, folder):
    """Run a loop of one turn for each core a few times, and return the cores that took them and the processes."""
    body = f"""
with T.attr(0, "pragma_parallel_launch_point", 1):
    with T.attr(0, "pragma_parallel_barrier_when_finish", 1):
        for i in T.parallel({len(CORES)}):
            cores[i] = T.call_extern("int32", "sched_getcpu")
process[0] = T.call_extern("int32", "getpid")"""
    built = candidate(function(body, f'cores: T.Buffer(({len(CORES)},), "int32"), process: T.Buffer((1,), "int32")'))
    args = {
        name: {"dtype": "int32", "shape": [n], "role": "out"} for name, n in (("cores", len(CORES)), ("process", 1))
    }
    launch = {"source": str(built.artifact_path), "entry": "main", "args": list(args)}
    bench = kf.Benchmark(sizes={"turn": [0, 1, 2]}, args=args, launch=launch)
    results = farm.run(bench, on=on, samples=1, warmup=0, save=folder)
    assert all(each.ok for each in results), [each.message for each in results]
    saved = [np.load(folder / f"{each.job}.npz") for each in results]
    return [{int(value) for each in saved for value in each[f"out_{name}"]} for name in args]


@pytest.mark.needs("two cores")
def test_parallel_loops_use_every_core_and_keep_their_process(farm, candidate, tmp_path):
    cores, processes = cores_seen(farm, candidate, "cpu", tmp_path)
    assert (cores, len(processes)) == (set(CORES), 1)


@pytest.mark.needs("two cores")
def test_servers_with_one_core_and_with_no_tvm(cluster, candidate, tmp_path):
    (tmp_path / "bare/tvm_ffi").mkdir(parents=True)
    (tmp_path / "bare/tvm_ffi/__init__.py").touch()
    cluster.tracker()
    cluster.builder(wait=False)
    bare = {"PYTHONPATH": drivers.ahead_of_pythonpath(tmp_path / "bare")}
    cluster.cpu_server("bare", "--cpus", CORES[0], "--label", "tvm=no", env=bare, wait=False)
    cluster.cpu_server("last", "--cpus", CORES[-1], "--label", "tvm=yes", wait=False)
    farm = cluster.connect()
    wait_until(lambda: len(farm.devices()) == 2)
    assert cores_seen(farm, candidate, "tvm=yes", tmp_path)[0] == {CORES[-1]}
    runner = FarmRunner(cluster.url, on="tvm=no")
    assert "Install the 'tvm' extra there" in errors_of(runner, candidate(ADD_ONE))[0]
    runner.close()
    with pytest.raises(kf.FarmError, match="closed"):
        runner.run([candidate(ADD_ONE)])


def test_a_manifest_passes_scalars_and_any_size(farm, tmp_path):
    body = """
n = T.int64()
x = T.match_buffer(xs, (n,), "float32")
for i in range(n):
    x[i] = a * x[i] + T.Cast("float32", b)"""
    path = tmp_path / "scale.tar"
    tvm.tirx.build(function(body, "xs: T.handle, a: T.float32, b: T.int32"), target="llvm").export_library(str(path))
    x = {"dtype": "float32", "shape": ["n"], "role": "inout", "expect": "a * x + b"}
    keys = {"sizes": {"n": [3, 1000]}, "args": {"x": x, "a": np.float32(2.5), "b": np.int32(-3)}}
    launch = {"source": str(path), "entry": "main", "args": ["x", "a", "b"]}
    results = farm.run(kf.Benchmark(launch=launch, **keys), on="cpu", samples=1, warmup=0)
    assert [(each.message, each.checked) for each in results] == [("", True)] * 2
    with pytest.raises(kf.ManifestError, match="starts its own tasks"):
        farm.run(kf.Benchmark(launch={**launch, "parallel": 2}, **keys))


def test_artifacts_that_cant_run_say_why(farm, candidate):
    whole = Path(candidate(ADD_ONE).artifact_path).read_bytes()
    with tarfile.open(fileobj=io.BytesIO(whole)) as archive:
        code = archive.extractfile("lib0.o").read()
    other = "aarch64" if os.uname().machine == "x86_64" else "x86_64"
    on_threads = ADD_ONE.replace("range(1024)", 'T.thread_binding(1024, "blockIdx.x")')
    batch = {
        f"is built for {other}": candidate(ADD_ONE, {"kind": "llvm", "mtriple": f"{other}-linux-gnu"}),
        "code for a GPU": candidate(on_threads, "opencl"),
        "'lib0.c' in it is not an ELF object": candidate(ADD_ONE, "c"),
        "not a tar file": candidate(b"words"),
        "it is damaged": candidate(whole[: len(whole) // 2]),
        "its object is damaged": candidate(tar_of(a=code[:200])),
        "no function of TVM's": candidate(tar_of(a=code.replace(b"__tvm_ffi_", b"__not_tvm_"))),
        "'a' in it is not a plain file": candidate(tar_of(a="../elsewhere")),
        "holds 2 objects": candidate(tar_of(a=code, b=code)),
        "unpacks to over": candidate(gzip.compress(bytes(1 << 20)) * (1 + (MAX_UNPACKED_BYTES >> 20))),
    }
    for words, error in zip(batch, errors_of(FarmRunner(farm), *batch.values()), strict=True):
        assert words in error


def test_mistakes_that_no_candidate_made_are_raised(farm, candidate):
    batch, add_one = [candidate(ADD_ONE)], function(ADD_ONE)
    mistakes = {
        "one model": {"on": "all"},
        "no option 'sample'": {"sample": 3},
        "Give one": {"reference": add_one, "args": {}},
        "go with reference": {"rtol": 0.1},
        "must be a PrimFunc": {"reference": np.add},
        "can't be told apart": {"reference": tvm.IRModule({"a": add_one, "b": add_one})},
        "layout_free_buffers": {"reference": add_one.with_attr("layout_free_buffers", [0])},
        r"the reference takes \(int8": {"reference": function("x[0] = x[1]", 'x: T.Buffer((2,), "int8")')},
        "args has 1 entries": {"args": {"x": {}}},
    }
    for words, options in mistakes.items():
        with pytest.raises(kf.UsageError, match=words):
            FarmRunner(farm, **options).run(batch)
    with pytest.raises(kf.FarmError, match="no-such-device"):
        FarmRunner(farm, on="no-such-device").run(batch)[0].result()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(kf.FarmError, match="reach"):
            FarmRunner(f"grpc://127.0.0.1:{deaf.getsockname()[1]}").run(batch)


def test_only_the_runner_needs_tvm():
    code = "import sys; sys.modules['tvm'] = None; import kernelfarm as kf; print(kf.Farm); import kernelfarm.tvm"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Farm" in done.stdout
    assert "Install kernelfarm's 'tvm' extra" in done.stderr
