"""What real suites' Vulkan shaders take: push constants, aliased bindings, headers and specialisation constants."""

import numpy as np
import pytest

from tests.support.kernels import answer, assert_invalid, assert_passes, run_one, single

pytestmark = pytest.mark.needs("vulkan")

# A strided, broadcasting sum of tensors, with four extents and four strides for each.
EXTENTS = [f"{kind}{tensor}{axis}" for tensor in "abd" for kind in ("ne", "nb") for axis in range(4)]
CONSTANTS = {
    "ne": 24,
    **dict(zip(EXTENTS, [4, 3, 2, 1, 1, 4, 12, 24, 4, 1, 2, 1, 1, 4, 4, 8, 4, 3, 2, 1, 1, 4, 12, 24], strict=True)),
    "a_offset": 4,
    "b_offset": 0,
    "d_offset": 0,
    "alpha": 2.0,
    "beta": -3.0,
}
TYPES = {name: "float32" if isinstance(value, float) else "uint32" for name, value in CONSTANTS.items()}
MEMBERS = " ".join(f"{dtype[:-2]} {name};" for name, dtype in TYPES.items())
BLOCKS = {
    "members": f"layout(push_constant) uniform Parameters {{ {MEMBERS} }} p;",
    "a struct": f"struct Parameters {{ {MEMBERS} }}; layout(push_constant) uniform Block {{ Parameters p; }};",
}
BINARY_OP = """#version 450
    BLOCK
    layout(local_size_x = 8) in;
    layout(binding = 0) readonly buffer A { float a[]; };
    layout(binding = 0) readonly buffer A4 { vec4 a4[]; };
    layout(binding = 7) writeonly buffer D { float d[]; };
    layout(binding = 2) readonly buffer B { float b[]; };
    void main() {
        uint i = gl_GlobalInvocationID.x, i0 = i % p.nea0, i1 = i / p.nea0 % p.nea1, i2 = i / (p.nea0 * p.nea1);
        if (i >= p.ne) return;
        uint at = p.a_offset + i0 * p.nba0 + i1 * p.nba1 + i2 * p.nba2;
        float other = b[p.b_offset + i0 % p.neb0 * p.nbb0 + i1 % p.neb1 * p.nbb1 + i2 % p.neb2 * p.nbb2];
        d[p.d_offset + i0 * p.nbd0 + i1 * p.nbd1 + i2 * p.nbd2] = p.alpha * (a[at] + a4[at / 4].w) + p.beta * other;
    }"""
ONE_BY_ONE = {name: {"dtype": TYPES[name], "value": value} for name, value in CONSTANTS.items()}


def binary_op(scalars, block="members"):
    first = "a[4:].reshape(2, 3, 4)"
    args = {
        "a": {"dtype": "float32", "shape": [28]},
        "b": {"dtype": "float32", "shape": [2, 1, 4]},
        "d": {"dtype": "float32", "shape": [2, 3, 4], "expect": f"2 * ({first} + {first}[..., 3:]) - 3 * b"},
    }
    return single("k.comp", BINARY_OP.replace("BLOCK", BLOCKS[block]), args | scalars, launch={"grid": 3, "block": 8})


def as_struct(types):
    return {"p": {"dtype": [*map(list, types.items())], "value": [CONSTANTS.get(name, 0) for name in types]}}


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("scalars", [ONE_BY_ONE, as_struct(TYPES)], ids=["one by one", "as a struct"])
def test_thirty_push_constants_with_aliases_and_gaps_among_the_bindings(farm, block, scalars):
    assert len(CONSTANTS) == 30
    assert_passes(run_one(farm, binary_op(scalars, block)))


def without(left_out, items):
    return {name: item for name, item in items.items() if name != left_out}


@pytest.mark.parametrize(
    ("scalars", "says"),
    [
        (without("nbb2", ONE_BY_ONE), "It lacks nbb2."),
        (as_struct(without("beta", TYPES)), "at offset 116, but the struct 'p' has no member that begins there"),
        (as_struct({"extra": "uint32", **TYPES}), "'ne' of 'k' is an integer of 4 bytes at offset 0, but the struct"),
        (as_struct(TYPES | {"alpha": "int32"}), "has 'alpha' there, a scalar int32 of 4 bytes"),
    ],
    ids=["one is left out", "too short", "shifted", "another kind"],
)
def test_push_constants_that_do_not_match_are_explained(farm, scalars, says):
    assert_invalid(run_one(farm, binary_op(scalars)), says)


def shader(declarations, body, args, **keys):
    output = "layout(binding = 0) buffer Out { vec4 result; };"
    return single("k.comp", f"#version 450\n{declarations}\n{output}\nvoid main() {{ {body} }}", args, **keys)


@pytest.mark.parametrize("whole", [False, True], ids=["one by one", "as a struct"])
def test_matrices_and_arrays_as_push_constants(farm, whole):
    declarations = """layout(push_constant) uniform Constants {
        mat4 m; vec3 shift; float scale; layout(row_major) mat4x2 flat_; float taps[3]; };"""
    body = "vec4 v = vec4(taps[0], taps[1], taps[2], 1); result = scale * m * v + vec4(shift, (flat_ * v).y);"
    m, flat = np.arange(16).reshape(4, 4), np.arange(8).reshape(2, 4)
    members = [
        ["m", "vec4", 4],
        ["shift", "float32x3"],
        ["scale", "float32"],
        ["flat_", "vec4", 2],
        ["taps", "float32", 3],
    ]
    values = [m.T.tolist(), [5, 6, 7], 2, flat.tolist(), [1, 2, 3]]
    scalars = {
        name: {"dtype": [[name, dtype, *count]], "value": [value]} if count else {"dtype": dtype, "value": value}
        for (name, dtype, *count), value in zip(members, values, strict=True)
    }
    expected = 2 * m @ [1, 2, 3, 1] + [5, 6, 7, flat[1] @ [1, 2, 3, 1]]
    args = {"out": {"dtype": "float32", "shape": [4], "expect": str(expected.tolist())}}
    args |= {"p": {"dtype": members, "value": values}} if whole else scalars
    assert_passes(run_one(farm, shader(declarations, body, args)))


def test_a_struct_may_spell_its_padding_out(farm):
    declarations = "layout(push_constant) uniform Constants { float first; vec3 rest; };"
    block = {
        "dtype": [["first", "float32"], ["pad", "uint8", 12], ["rest", "float32x3"]],
        "value": [1, [0] * 12, [2, 3, 4]],
    }
    args = {"out": {"dtype": "float32", "shape": [4], "expect": "[1, 2, 3, 4]"}, "p": block}
    assert_passes(run_one(farm, shader(declarations, "result = vec4(first, rest);", args)))


@pytest.mark.parametrize(
    ("declarations", "extra", "says"),
    [
        (
            "layout(push_constant) uniform Constants { vec4 p[1024]; };",
            {"dtype": [["p", "vec4", 1024]], "value": [[[0] * 4] * 1024]},
            "16384 bytes of push constants, but the limit is",
        ),
        ("layout(set = 40, binding = 0) buffer P { vec4 p[]; };", np.zeros(4), "41 descriptor sets, but the limit is"),
    ],
    ids=["push constants", "sets"],
)
def test_what_is_over_the_devices_limit_is_invalid(farm, declarations, extra, says):
    assert_invalid(run_one(farm, shader(declarations, "result = p[0];", answer(0) | {"p": extra})), says)


def test_a_header_in_angle_brackets_is_explained(farm):
    keys = {"files": {"lib/one.h": ""}, "launch": {"include_dirs": ["lib"]}}
    result = run_one(farm, shader("#include <one.h>", "", answer(0), **keys))
    assert (result.status, 'only by #include "..."' in result.message) == ("compile_error", True)


def test_quantised_blocks_in_a_shader_saved_on_windows(farm):
    source = """/* It was
        #version 430 */
        #version 450
        #extension GL_EXT_shader_16bit_storage : require
        #extension GL_EXT_shader_8bit_storage : require
        #include "block.h"
        layout(binding = 0) buffer Out { float total; };
        layout(binding = 1) readonly buffer A { Block a[]; };
        void main() { total = 0; for (int i = 0; i < 16; i++) total += float(a[1].d) * (int(a[1].q[i]) & 15); }"""
    args = answer("a['d'][1] * (a['q'][1] & 15).sum()", "float32")
    args["a"] = {"dtype": [["d", "float16"], ["q", "uint8", 16]], "shape": [2]}
    files = {"block.h": "\ufeffstruct Block { float16_t d; uint8_t q[16]; };\r\n"}
    assert_passes(run_one(farm, single("k.comp", source.replace("\n", "\r\n"), args, files=files)))


def test_shapes_as_specialisation_constants(farm):
    declarations = """
        #extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
        layout(local_size_x_id = 233) in;
        layout(constant_id = 10) const uint WIDTH = 1;
        layout(constant_id = 11) const uint ALIGN = 1;
        layout(constant_id = 12) const uint64_t MASK = ~0ul;
        shared float row[(WIDTH + ALIGN - 1) & ~(ALIGN - 1)];"""
    body = "row[0] = row.length(); barrier(); result = vec4(row[0], MASK >> 60, gl_WorkGroupSize.x, 0);"
    args = {"out": {"dtype": "float32", "shape": [4], "expect": "[16, 15, 2, 0]"}}
    result = run_one(farm, shader(declarations, body, args, launch={"spec": {233: 2, 10: 13, 11: 8}, "block": 2}))
    assert_passes(result)
    assert result.build.resources.shared_bytes == 64
