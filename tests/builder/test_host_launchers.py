"""Host functions as entries: what nvcc and HIP's clang make of them, and what the verifier learns."""

from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import kernelfarm as kf
from tests.support.kernels import assert_invalid

TARGETS = {"cuda -arch=sm_90a": "nvcc", "rocm -mcpu=gfx90a": "hip clang"}
VECTOR = {"dtype": "float32", "shape": [64], "role": "scratch"}
SOURCE = """#define KERNEL __global__
#include <cuda_fp16.h>
#include <vector>
struct Pair { char small; double large; };
template <class U> __global__ void stage(U *y) {
    __shared__ U staged[N];
    staged[threadIdx.x] = y[0];
    __syncthreads();
    y[threadIdx.x] = staged[3];
}
namespace { template <class U> cudaError_t run(U *y, short n, half h, const Pair &pair, cudaStream_t stream) {
    stage<<<1, N, 0, stream>>>(y);
    return cudaGetLastError();
} }
template <class U> static KERNEL void disguised(U *y) { *y = 1; }
void twice(float *y) noexcept {}
void twice(float *y, int n) {}
void container(std::vector<int> values) {}
int elsewhere();
int main() { return elsewhere(); }
"""


@pytest.fixture(params=[pytest.param(target, marks=pytest.mark.needs(tool)) for target, tool in TARGETS.items()])
def target(request):
    return request.param


def launcher(*launches, files=None, **keys):
    """Each launch is an entry and its args."""
    files = files or {"k.cu": SOURCE}
    pair = {"dtype": [["small", "int8"], ["large", "float64"]], "value": [3, 4]}
    launch = [{"source": list(files), "entry": entry, "args": list(args), **keys} for entry, *args in launches]
    args = {"y": VECTOR, "pair": pair} if any("pair" in each for each in launches) else {"y": VECTOR}
    return kf.Benchmark(files=files, defines={"T": "float", "N": 32}, args=args, launch=launch)


def test_a_build_has_the_library_and_the_code_and_resources_of_its_kernels(farm, target, tmp_path):
    (result,) = farm.build(
        launcher(("run<T>", "y", "N", 1.5, "pair", 0), ("_Z5twicePf", "y")), target=target, output=tmp_path
    )
    assert (result.status, result.message, result.build.log) == ("ok", "", "")
    assert (result.build.resources.shared_bytes, result.build.resources.registers > 0) == (128, True)
    library, device_code, listing = map(Path, result.build.files)
    assert (b"stage" in device_code.read_bytes(), "stage" in listing.read_text()) == (True, True)
    with library.open("rb") as stream:
        symbols = {each.name for each in ELFFile(stream).get_section_by_name(".dynsym").iter_symbols()}
    # The static runtime is inside it, and what only main() needs has gone.
    assert {"kf_call_0", "kf_call_1"} <= symbols
    assert not [name for name in symbols if "cuda" in name or "elsewhere" in name]


def test_arguments_are_checked_against_the_functions_own_types(farm, target):
    cases = {
        "takes 5 arguments (float*, short, __half, Pair, ": ("y",),
        "'70000' can't be argument 2": ("y", 70000, 1.5, "pair", 0),
        "2049 would be rounded in float16": ("y", 1, 2049, "pair", 0),
        "argument 4 of 'run<T>' (Pair) is a value of 16 bytes": ("y", 1, 1, "y", 0),
        "Stream_t) is a pointer, but the launch passes '1'": ("y", 1, 1, "pair", 1),
    }
    results = farm.build([launcher(("run<T>", *args)) for args in cases.values()], target=target)
    for says, result in zip(cases, results, strict=True):
        assert_invalid(result, says)


@pytest.mark.parametrize(
    ("entry", "says"),
    [
        ("disguised<T>", "is a __global__ function, but with no threads or block"),
        ("twice", "Set entry to one of: _Z5twicePf, _Z5twicePfi."),
        ("contaner", "Did you mean 'container'?"),
        ("container", "A host function can take pointers, numbers and plain structs"),
    ],
)
def test_an_entry_that_cant_be_called_says_why(farm, target, entry, says):
    assert_invalid(*farm.build(launcher((entry, "y")), target=target), says)


def test_a_wrong_instance_gets_only_the_compilers_first_words(farm, target):
    (result,) = farm.build(launcher(("run<1>", "y")), target=target)
    assert (result.status, "the manifest's entry" in result.message) == ("compile_error", True)
    assert "kf_" not in result.message.lower()


def test_files_share_device_functions_and_keep_their_static_names_apart(farm, target):
    own = "static __global__ void k(float *y) {{ {} }}\nstatic void {}(float *y) {{ k<<<1, 1>>>(y); }}"
    files = {
        "a.cu": "__device__ float one();\n" + own.format("*y = one();", "first"),
        "b.cu": "__device__ float one() { return 1; }\n"
        + own.format("__shared__ volatile float s[9]; s[threadIdx.x] = 1; *y = s[2];", "second"),
    }
    (result,) = farm.build(launcher(("first", "y"), ("second", "y"), files=files), target=target)
    assert (result.status, result.message, result.build.resources.shared_bytes) == ("ok", "", 36)


@pytest.mark.needs("nvcc")
def test_a_chips_own_instructions_and_the_users_flags(farm):
    files = {"k.cu": '__global__ void k() { asm("wgmma.fence.sync.aligned;"); }\nvoid f(float *) { k<<<1, 128>>>(); }'}
    flags = ["-lineinfo", "-O2", "-std=c++11", "-cudart", "shared", "-L", "/nowhere", "-lcublas", "-lm"]
    (result,) = farm.build(launcher(("f", "y"), files=files, flags=flags), target="cuda -arch=sm_90a")
    assert (result.status, result.message, result.build.log) == ("ok", "", "")
