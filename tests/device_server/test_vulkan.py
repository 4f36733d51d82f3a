import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kernelfarm import Target
from tests.support.kernels import QUICK, answer, assert_invalid, assert_passes, run_one, single

pytestmark = pytest.mark.needs("vulkan")

OUT = "layout(binding = 0) buffer Out { int result[]; };"
SPECIALISED = f"""#version 450
    layout(local_size_x_id = 0) in;
    layout(constant_id = 1) const int ROWS = 2;
    layout(constant_id = 2) const float SCALE = 1.0;
    layout(constant_id = 3) const bool NEGATE = false;
    shared vec2 tile[ROWS * 3 + 1][gl_WorkGroupSize.x];
    {OUT}
    void main() {{
        tile[0][gl_LocalInvocationID.x] = vec2(SCALE * tile.length());
        barrier();
        result[0] = int(tile[0][0].y) * (NEGATE ? -1 : 1);
    }}"""


def shader(declarations, body, args, **keys):
    return single("k.comp", f"#version 450\n{declarations}\n{OUT}\nvoid main() {{ {body} }}", args, **keys)


def specialised(spec, block=4, **keys):
    return single("k.comp", SPECIALISED, answer("-2 * (3 * rows + 1)"), launch={"spec": spec, "block": block}, **keys)


def test_specialisation_constants_follow_the_sizes_without_a_rebuild(farm):
    bench = specialised({0: 4, 1: "rows", 2: 2.0, 3: True}, sizes={"rows": [1, 5, 10**6]})
    small, larger, too_large = farm.run(bench, on="vulkan", **QUICK)
    for result, rows in ((small, 1), (larger, 5)):
        assert_passes(result)
        assert result.build.resources.shared_bytes == (3 * rows + 1) * 4 * 8
    assert larger.build.cached
    assert f"{3_000_001 * 32} bytes of shared memory" in too_large.message


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({0: 8}, "compiled for a block of [8, 1, 1]"),
        ({0: 4, 9: 1}, "no specialisation constant 9"),
        ({0: 4, 1: 0.5}, "is an integer"),
        ({0: 4, 1: -9}, "a bad size"),
    ],
)
def test_a_bad_specialisation_is_invalid(farm, spec, says):
    result = run_one(farm, specialised(spec, sizes={"rows": 1}))
    assert_invalid(result, says)


def test_uniforms_sets_aliases_and_padded_push_constants(farm):
    declarations = """
        layout(binding = 3) uniform U { ivec4 u; };
        layout(set = 1, binding = 0) buffer A { int as_int[]; };
        layout(set = 1, binding = 0) buffer B { ivec2 as_pair[]; };
        layout(push_constant) uniform P { int first; vec4 aligned; };"""
    body = "result[0] = u.w + as_int[0] + as_pair[0].y + as_int.length() + first + int(aligned.z);"
    args = {
        "first": np.int32(1000),
        **answer(4 + 10 + 20 + 2 + 1000 + 300),
        "u": np.int32([1, 2, 3, 4]),
        "aligned": {"dtype": [["lanes", "float32", 4]], "value": [[0, 0, 300, 0]]},
        "a": np.int32([10, 20]),
    }
    assert_passes(run_one(farm, shader(declarations, body, args)))
    short = run_one(farm, shader(declarations, body, args | {"u": np.int32([1])}))
    assert "a uniform buffer of 16 bytes" in short.message


@pytest.mark.parametrize(
    ("declarations", "body", "extra", "says"),
    [
        (
            "#extension GL_EXT_shader_explicit_arithmetic_types : require",
            "result[0] = int(float16_t(result[1]));",
            {},
            "needs supports_float16",
        ),
        (
            "#extension GL_KHR_shader_subgroup_arithmetic : require",
            "result[0] = subgroupAdd(1);",
            {},
            "supported_subgroup_operations=5",
        ),
        (
            "layout(push_constant) uniform P { int p[33]; };",
            "",
            {"p": {"dtype": [["p", "int32", 33]], "value": [[0] * 33]}},
            "132 bytes of push constants, but the limit is 128",
        ),
        ("layout(binding = 1) uniform sampler2D picture;", "", {"p": np.zeros(1)}, "can't pass"),
    ],
    ids=["fp16", "subgroups", "push constants", "images"],
)
def test_what_a_bare_target_lacks_is_invalid(farm, declarations, body, extra, says):
    (result,) = farm.build(shader(declarations, body, answer(1) | extra), "vulkan")
    assert_invalid(result, says)


def test_the_warp_size_is_the_one_that_shaders_get(farm):
    target = Target.parse(next(device.target for device in farm.devices() if device.backend == "vulkan"))
    body = "result[0] = KF_WARP_SIZE == 1 ? 1 : subgroupAdd(1);"
    declarations = "#extension GL_KHR_shader_subgroup_arithmetic : require\nlayout(local_size_x = KF_WARP_SIZE) in;"
    warp = target.limit("thread_warp_size")
    assert_passes(run_one(farm, shader(declarations, body, answer(warp), launch={"block": warp})))


@pytest.fixture
def binary(farm, tmp_path):
    (built,) = farm.build(specialised({0: 4}, sizes={"rows": 1}), "vulkan", output=tmp_path)
    assert "SpecConstantOp" in Path(built.build.files[1]).read_text()
    return Path(built.build.files[0]).read_bytes()


def test_spirv_as_given(farm, binary):
    def given(content):
        return single("k.spv", content, answer(7), launch={"spec": {0: 1}})

    assert_passes(run_one(farm, given(binary)))
    for damaged in (b"text", binary[:-8] + b"\xff" * 4):
        assert run_one(farm, given(damaged)).status == "compile_error"


def test_a_pipeline_is_never_mistaken_for_one_with_other_constants(farm):
    """There are more of them than a runner keeps, and the first ones come again."""
    bench = specialised({0: 4, 1: "rows", 2: 2.0, 3: True}, sizes={"rows": [*range(1, 19), 1, 18]})
    for result in farm.run(bench, on="vulkan", **QUICK):
        assert_passes(result)


def test_a_timestamp_may_wrap():
    from kernelfarm_device_server.backends.vulkan.session import elapsed_s

    assert elapsed_s(2**36 - 10, 30, valid_bits=36, period_ns=52.0) == pytest.approx(40 * 52e-9)


@pytest.mark.needs("validation layer")
def test_the_validation_layer_would_stop_a_mistake():
    code = """if True:
        from kernelfarm_device_server.backends.vulkan import BACKEND
        BACKEND.try_out(0)
        print("silent so far", flush=True)
        BACKEND.open(0)._queue.allocate(0)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ)
    assert done.stdout.startswith("silent so far")
    assert done.returncode < 0
