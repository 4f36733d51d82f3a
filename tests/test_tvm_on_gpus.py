"""What the real TVM builds for CUDA and ROCm, run against the test drivers, which have a twin of each kernel."""

import io
import os
import subprocess
import tarfile
import textwrap
from pathlib import Path

import numpy as np
import pytest

import kernelfarm as kf
from kernelfarm.model import tvm_archive, tvm_modules
from tests.support import gpu_farm, tools
from tests.support.kernels import answer, assert_invalid, assert_passes, run_one

pytestmark = pytest.mark.needs("tvm", "lld")

if not tools.missing("tvm"):
    import tvm
    import tvm_ffi
    from tvm.s_tir import meta_schedule as ms
    from tvm.support import rocm

    from kernelfarm.tvm import FarmRunner

TARGETS = {"cuda": {"kind": "cuda", "arch": "sm_90a"}, "rocm": {"kind": "rocm", "mcpu": "gfx90a"}}
VECTORS = 'x: T.Buffer((1024,), "float32"), y: T.Buffer((1024,), "float32")'
THREADS = """for b in T.thread_binding({}, "blockIdx.x"):
    for i in T.thread_binding(64, "threadIdx.x"):
        {}
"""


def function(body, parameters=VECTORS, name="main"):
    text = f"@T.prim_func(s_tir=True)\ndef {name}({parameters}):\n{textwrap.indent(body, '    ')}"
    return tvm.script.from_source(text)


def two_kernels(first_blocks=16, after=""):
    """y is x + 1, backwards, by way of a temporary."""
    first = THREADS.format(first_blocks, "t[b * 64 + i] = x[b * 64 + i] + T.float32(1)")
    second = THREADS.format(16, "y[b * 64 + i] = t[1023 - b * 64 - i]")
    return function(f't = T.alloc_buffer((1024,), "float32")\n{first}{second}{after}')


@pytest.fixture(scope="module", params=gpu_farm.BACKENDS)
def _gpu(request, tmp_path_factory):
    with gpu_farm.gpu_farm(request.param, tmp_path_factory.mktemp("tvm")) as cluster:
        yield cluster


@pytest.fixture
def gpu(_gpu):
    return gpu_farm.reset(_gpu)


@pytest.fixture
def export(tmp_path, monkeypatch):
    """TVM looks for ROCm's tools only in AMD's own layout, and embeds CUDA as source only where it has no driver."""
    monkeypatch.setenv("TVM_COMPILE_FORCE_FALLBACK", "1")
    monkeypatch.setattr(rocm, "find_lld", lambda: ["ld.lld-19"])
    bitcode = f"{os.environ.get('ROCM_PATH')}/lib/amdgcn/bitcode"
    name = "tvm_callback_rocm_bitcode_path"
    tvm_ffi.register_global_func(name, lambda: rocm.callback_rocm_bitcode_path(bitcode), override=True)

    def build(workload, target, suffix=".tar"):
        path = tmp_path / f"built{len(list(tmp_path.iterdir()))}{suffix}"
        tvm.tirx.build(workload, target=TARGETS.get(str(target), target)).export_library(str(path))
        return path

    yield build
    tvm_ffi.register_global_func(name, rocm.callback_rocm_bitcode_path, override=True)


def errors_of(gpu, paths, **options):
    reference = function("for i in range(1024):\n    y[i] = x[1023 - i] + T.float32(1)")
    runner = FarmRunner(gpu.farm, **{"on": gpu.backend, "reference": reference, "samples": 3, "warmup": 1, **options})
    told = ms.arg_info.ArgInfo.from_prim_func(reference)
    futures = runner.run([ms.runner.RunnerInput(str(path), gpu.backend, told) for path in paths])
    return [str(future.result().error_msg or "") for future in futures]


def test_candidates_are_checked_and_timed_as_whole_calls_in_one_process(gpu, export):
    assert errors_of(gpu, [export(two_kernels(), gpu.backend)]) == [""]
    gpu_farm.reset(gpu)
    assert errors_of(gpu, [export(two_kernels(), gpu.backend)] * 2) == ["", ""]
    for result in gpu.farm.get("last").results:
        assert (result.checked, result.build.resources.registers > 0) == (True, True)
        assert result.timing.timer == {"cuda": "cupti", "rocm": "device"}[gpu.backend]
    processes, calls = zip(*gpu.calls(), strict=True)
    assert len(set(processes)) == 1
    assert (calls.count("allocate"), calls.count("load")) == (calls.count("free"), calls.count("unload"))


def test_a_bad_candidate_costs_only_itself(gpu, export):
    bad = {
        "= nan": two_kernels(first_blocks=15),  # it reads the poison in a part of its temporary
        "calls 'tvm.contrib.sort.sort', which isn't one": two_kernels(after='T.call_packed("tvm.contrib.sort.sort")'),
        "ValueError: Invalid x.shape[0]": function(THREADS.format(1, "y[i] = x[i]"), VECTORS.replace("1024", "64")),
    }
    good = export(two_kernels(), gpu.backend)
    errors = errors_of(gpu, [path for each in bad.values() for path in (good, export(each, gpu.backend))])
    assert errors[::2] == [""] * len(bad)
    for says, error in zip(bad, errors[1::2], strict=True):
        assert says in error


@pytest.mark.needs("c++")
def test_an_artifact_may_be_a_shared_library(gpu, export):
    assert errors_of(gpu, [export(two_kernels(), gpu.backend, ".so")]) == [""]


def test_a_runner_on_another_kind_of_device_raises(gpu, export):
    with pytest.raises(kf.KernelfarmError, match=gpu.backend):
        errors_of(gpu, [export(two_kernels(), gpu.backend)], on="cpu")


def called(path, entry, args, **keys):
    return kf.Benchmark(args=args, launch={"source": str(path), "entry": entry, "args": list(args)}, **keys)


def test_a_manifest_passes_scalars_and_any_size(gpu, export):
    work = 'if b * 64 + i < n:\n            x[b * 64 + i] = a * x[b * 64 + i] + T.Cast("float32", c)'
    body = 'n = T.int64()\nx = T.match_buffer(xs, (n,), "float32")\n' + THREADS.format("(n + 63) // 64", work)
    path = export(function(body, "xs: T.handle, a: T.float32, c: T.int32", "scalars"), gpu.backend)
    x = {"dtype": "float32", "shape": ["n"], "role": "inout", "expect": "a * x + c"}
    for n in (0, 3, 1000):
        bench = called(path, "scalars", {"x": x, "a": np.float32(2.5), "c": np.int32(-3)}, sizes={"n": n})
        assert_passes(run_one(gpu.farm, bench))


def test_each_extent_and_the_dynamic_shared_memory_reach_the_launch(gpu, export):
    body = """
for b in T.thread_binding(3, "blockIdx.y"):
    for i in T.thread_binding(5, "threadIdx.z"):
        s = T.alloc_buffer((5,), "int32", scope="shared.dyn")
        s[i] = b
        out[0] = s[i]"""
    path = export(function(body, 'out: T.Buffer((1,), "int32")', "shape"), gpu.backend)
    assert_passes(run_one(gpu.farm, called(path, "shape", answer(50000 + 3000 + 20))))


def with_module(path, edit):
    """Return a copy of an artifact in which the embedded modules are edited, in an object that cc assembles."""
    files = tvm_archive.unpack(path.read_bytes())
    embedded = tvm_archive.embedded_modules(files)
    ((_, module),) = tvm_modules.split(embedded)
    embedded = counted(embedded[8:].replace(counted(module), counted(edit(module))))
    text = f"const unsigned char __tvm_ffi__library_bin[] = {{{','.join(map(str, embedded))}}};"
    subprocess.run(["cc", "-xc", "-c", "-", "-o", made := path.with_suffix(".o")], input=text.encode(), check=True)
    with tarfile.open(edited := path.with_stem(f"{path.stem}-{hash(embedded)}"), "w") as archive:
        for name, content in (files | {"devc.o": made.read_bytes()}).items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return edited


def counted(content):
    return len(content).to_bytes(8, "little") + content


def built(farm, path, target, **options):
    vector = {"dtype": "float32", "shape": [1024], "role": "scratch"}
    (result,) = farm.build(called(path, "main", {"x": vector, "y": vector}), target=target, **options)
    return result


@pytest.mark.needs("cc", "nvrtc")
def test_cuda_that_tvm_has_compiled_itself_is_checked_as_a_given_binary(farm, export, tmp_path):
    """With a driver at hand TVM embeds a cubin or PTX. Here those are put in the place of its source."""
    path = export(two_kernels(), "cuda")
    result = built(farm, path, "cuda -arch=sm_90a", output=tmp_path / "out")
    _, cubin, ptx = (Path(each).read_bytes() for each in result.build.files)

    def embedding(kind, code):
        def edit(module):
            source = tvm_modules.read_device_module(module).code
            return counted(kind) + module[len(counted(b"cuda")) : -len(counted(source))] + counted(code)

        return with_module(path, edit)

    for kind, code in ((b"cubin", cubin), (b"ptx", ptx)):
        result = built(farm, embedding(kind, code), "cuda -arch=sm_90a")
        assert (result.status, result.build.resources.registers > 0) == ("ok", True), result.message
    assert_invalid(built(farm, embedding(b"cubin", cubin), "cuda -arch=sm_80"), "is for sm_90a, and can't run on sm_80")
    refused = {
        "If it is a fatbin": embedding(b"cubin", bytes.fromhex("50ed55ba")),
        "embedded in it are damaged": with_module(path, lambda module: module[:40]),
        "needs vthreadIdxx": with_module(
            path, lambda module: module.replace(counted(b"threadIdx.x"), counted(b"vthreadIdxx"))
        ),
    }
    for says, artifact in refused.items():
        result = built(farm, artifact, "cuda -arch=sm_90a")
        assert (result.status, says in result.message) == ("compile_error", True), result.message


@pytest.mark.needs("hiprtc")
def test_a_code_object_for_another_chip_is_invalid(farm, export):
    assert_invalid(built(farm, export(two_kernels(), "rocm"), "rocm -mcpu=gfx942"), "is for gfx90a")
