"""Triton with no GPU: under its interpreter, and compiled for a target."""

import struct
from pathlib import Path

import pytest

from tests.support.environments import by_define, write

pytestmark = pytest.mark.needs("torch")

EXAMPLES = Path(__file__).parents[2] / "examples/python"
SMALL = {
    "fused_softmax.py": {"rows": 19, "n": 781},
    "matmul.py": {"m": 130, "n": 70, "k": 100},
    "layer_norm.py": {"rows": 20},
    "attention.py": {"heads": 2, "length": 150},
}
SCALE = """
    import torch, triton
    import triton.language as tl

    DEFINES = {"HOW": "right"}
    DEVICE = triton.runtime.driver.active.get_active_torch_device()

    @triton.jit
    def doubled(values, HOW: tl.constexpr):
        if HOW == "misspelt":
            values = tl.nonesuch(values)
        if HOW == "tf32":
            values = (values.to(tl.int32, bitcast=True) & -8192).to(tl.float32, bitcast=True)
        return values + values

    @triton.jit
    def scale(y, x, n, HOW: tl.constexpr):
        at = tl.program_id(0) * 256 + tl.arange(0, 256)
        tl.store(y + at, doubled(tl.load(x + at, mask=at < n), HOW), mask=at < n)

    def inputs(HOW):
        return [torch.randn(1000).to(torch.bfloat16 if HOW == "bfloat16" else torch.float32).cuda()]

    def reference(x):
        return 2 * x

    def kernel(x, HOW):
        assert x.device == DEVICE
        n = int(x.abs().max() * 0) + len(x) if HOW == "reads" else len(x) - (HOW == "short")
        with torch.cuda.device(x.device):
            y = torch.empty_like(x)
            if HOW == "warmed":
                warmed = scale.warmup(y, x, n, HOW, grid=(1,))
                warmed._init_handles()
                assert warmed.n_regs
                warmed[(4, 1, 1)](y, x, n, HOW)
            else:
                scale[(4,)](y, x, n, HOW)
        return y
"""


@pytest.mark.parametrize("name", SMALL)
def test_the_examples_pass_under_the_interpreter(torch_farm, name):
    for result in torch_farm.run(EXAMPLES / name, sizes=SMALL[name], interpret=True):
        assert (result.status, result.checked, result.timing) == ("ok", True, None), result.message


@pytest.mark.parametrize(
    ("target", "machine", "assembly", "instruction"),
    [("cuda -arch=sm_90a", 190, ".ptx", "wgmma"), ("rocm -mcpu=gfx942", 224, ".s", "v_mfma")],
)
def test_the_examples_build_for_each_vendor(torch_farm, tmp_path, target, machine, assembly, instruction):
    chosen = {"sizes": {"n": 1024}, "defines": {"DTYPE": "float16", "QUERIES": 64}, "output": tmp_path}
    results = torch_farm.build([EXAMPLES / name for name in SMALL], target, **chosen)
    assert [each.message for each in results if not each.ok] == []
    for build in (each.build for each in results):
        assert struct.unpack_from("<H", Path(build.files[0]).read_bytes(), 18) == (machine,)
        assert 8 < build.resources.registers <= 512
    product = results[1].build
    assert product.resources.shared_bytes >= 32768
    texts = [Path(each).read_text() for each in product.files if each.endswith(assembly)]
    assert [instruction in each for each in texts] == [True, True], "one for each of the autotuner's configurations"


def test_the_interpreter_tells_right_from_wrong(torch_farm, tmp_path):
    hows = ["right", "bfloat16", "warmed", "short", "tf32", "misspelt"]
    ran = torch_farm.run(write(tmp_path, SCALE), defines={"HOW": hows}, interpret=True)
    assert [str(each.status) for each in ran] == [*["ok"] * 3, "wrong_answer", "wrong_answer", "compile_error"], ran
    results = by_define(ran, "HOW")
    assert "1 still hold the poison" in results["short"].message
    assert "TF32" in results["tf32"].message
    assert '"k.py", line 10' in results["misspelt"].message


def test_a_build_names_the_line_of_an_error_and_copes_with_a_launcher_that_reads_values(torch_farm, tmp_path):
    hows = ["misspelt", "reads", "warmed"]
    misspelt, *others = torch_farm.build(write(tmp_path, SCALE), "cuda -arch=sm_80", defines={"HOW": hows})
    assert misspelt.status == "compile_error"
    assert misspelt.message.startswith("k.py:10: ")
    assert "nonesuch" in misspelt.message
    assert [(each.message, bool(each.build.resources.registers)) for each in others] == [("", True)] * 2


def test_without_a_gpu_or_the_interpreter_it_says_what_to_pass(torch_farm):
    (result,) = torch_farm.run(EXAMPLES / "layer_norm.py", sizes={"rows": 2}, on="cpu")
    assert result.status == "invalid"
    assert "Pass --interpret" in result.message


def test_a_manifests_launch_is_interpreted_and_built(torch_farm, tmp_path):
    write(tmp_path, SCALE)
    text = """
        defines.HOW = "right"
        args.x = { dtype = "bfloat16", shape = [1000] }
        args.y = { dtype = "bfloat16", shape = [1000], expect = "2 * x" }
        launch = [{ source = "k.py", entry = "kernel", args = ["x"], returns = ["y"] }]
    """
    manifest = write(tmp_path, text, "k.toml")
    assert torch_farm.run(manifest, interpret=True)[0].ok
    assert torch_farm.build(manifest, "rocm -mcpu=gfx1100")[0].build.resources.registers > 0


STRAYS = """
    import torch, triton
    import triton.language as tl

    DEFINES = {"HOW": ["right", "by address", "writes", "reads", "before", "adds"]}

    @triton.jit
    def copy(y, x, n, HOW: tl.constexpr):
        at = tl.arange(0, 128)
        if HOW == "by address":
            x = tl.load(x).to(tl.pointer_type(tl.float32))
        values = tl.load(x + at, mask=at < n + (HOW == "reads"))
        if HOW == "adds":
            tl.atomic_add(y + at, values)
        tl.store(y + at - (1 if HOW == "before" else 0), values, mask=at < n + (HOW == "writes"))

    inputs = lambda: [torch.randn(100)]
    reference = lambda x: x.clone()

    def kernel(x, HOW):
        copy[(1,)](y := torch.empty_like(x), torch.tensor([x.data_ptr()]) if HOW == "by address" else x, len(x), HOW)
        return y
"""


def test_the_interpreter_stops_a_kernel_at_the_line_that_leaves_its_tensors(torch_farm, tmp_path):
    results = by_define(torch_farm.run(write(tmp_path, STRAYS), interpret=True), "HOW")
    assert [str(each.status) for each in results.values()] == ["ok"] * 2 + ["memory_error"] * 4, results
    assert "writes past the end of 'y', at byte 400 of its 400" in results["writes"].message
    assert "tl.store(" in results["writes"].message
    assert "reads past the end of 'x'" in results["reads"].message
    assert "4 bytes before 'y'" in results["before"].message


def test_libdevice_is_interpreted(torch_farm, tmp_path):
    text = """
        import numpy as np, torch, triton
        import triton.language as tl
        from triton.language.extra import libdevice

        DEFINES = {"HOW": ["right", "half", "bessel"]}

        @triton.jit
        def apply(y, x, HOW: tl.constexpr):
            v = tl.load(x + tl.arange(0, 64))
            v = libdevice.j0(v) if HOW == "bessel" else v.to(tl.float16) if HOW == "half" else v
            v = libdevice.tanh(v) + libdevice.pow(v, 2.0) + libdevice.round(libdevice.sqrt(6.25))
            tl.store(y + tl.arange(0, 64), tl.where(libdevice.isnan(v), 0, v))

        inputs = lambda: [torch.randn(64)]
        reference = lambda x: x.tanh() + x * x + 3

        def kernel(x, HOW):
            apply[(1,)](y := torch.empty_like(x), x, HOW)
            return y
    """
    run = torch_farm.submit(write(tmp_path, text), interpret=True)
    right, half, bessel = run.wait()
    assert right.ok, right.message
    assert "takes no fp16" in half.message
    assert "libdevice.j0 can't be interpreted" in bessel.message
    assert "1 passed" in run.report("markdown")


def test_a_launch_that_names_the_jit_function_or_a_cuda_tensor_with_no_gpu_is_explained(torch_farm, tmp_path):
    write(tmp_path, STRAYS)
    launch = 'args.x = { dtype = "float32", shape = [1] }\nlaunch = [{ source = "k.py", entry = "copy", args = ["x"] }]'
    assert "Name a function that launches it" in torch_farm.run(write(tmp_path, launch, "k.toml"))[0].message
    text = "import torch\ninputs = lambda: [torch.ones(1, device='cuda')]\nreference = kernel = torch.neg"
    assert "Pass --interpret" in torch_farm.run(write(tmp_path, text), on="cpu")[0].message
