"""Kernels written as real suites write them. They run where they can, and for a GPU they are built and verified."""

import numpy as np
import pytest

import kernelfarm as kf
from tests.support import tools
from tests.support.kernels import answer, assert_passes, elementwise, run_one, single

GPUS = {"cuda -arch=sm_80": "nvrtc", "rocm -mcpu=gfx90a": "hiprtc"}
on_vulkan, on_opencl = pytest.mark.needs("vulkan"), pytest.mark.needs("opencl")

# The headers lead up, down, and round in a circle, and two of them have one name.
FILES = {
    "données communes/types.h": """
        #ifndef TYPES_H
        #define TYPES_H
        #include "détail/types.h"
        #if KF_VULKAN
        struct Wall { float4 normal; float offset; };
        struct Body { float4 at; uint id; };
        #else
        typedef struct { float4 normal; float offset; } Wall;
        typedef struct { float4 at; unsigned id; } Body;
        typedef struct { int count; Wall wall; float gains[3]; uint2 ids; } Scene;
        #endif
        #endif
    """,
    "données communes/détail/types.h": """
        #ifndef DETAIL_TYPES_H
        #define DETAIL_TYPES_H
        #include "../types.h"
        #if KF_VULKAN
        #define float4 vec4
        #elif KF_CPU
        typedef struct { _Alignas(16) float x; float y, z, w; } float4;
        typedef struct { float x, y, z; } float3;
        typedef struct { _Alignas(8) unsigned x; unsigned y; } uint2;
        typedef struct { unsigned x, y, z; } dim3;
        #endif
        #endif
    """,
    "données communes/physics.h": """
        #include "types.h"
        #define DOT(a, b) (a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w)
        #define PUSH(s, i) \\
            out_[i].at = in_[i].at; \\
            out_[i].at.w = (DOT(in_[i].at, s.wall.normal) + s.wall.offset) * s.gains[i % 3] + bias; \\
            out_[i].id = in_[i].id * s.ids.x + s.ids.y;
        #define RELAX(x, y, z) if (x < size.X && y < size.Y && z < size.Z) { \\
            uint at = (z * size.Y + y) * size.X + x; \\
            next[at] = weights.X * cells[at] + (y > 0 ? weights.Y * cells[at - size.X] : 0.0f) \\
                + (z > 0 ? weights.Z * cells[at - size.X * size.Y] : 0.0f); }
        #define X x
        #define Y y
        #define Z z
    """,
    "mon banc/src/suite.c": """
        #include "../../données communes/physics.h"
        #include <types.h>
        typedef unsigned uint;
        void push(Body *out_, const Body *in_, Scene s, float bias) {
            for (int i = 0; i < s.count; i++) { PUSH(s, i) }
        }
        void relax(float *next, const float *cells, dim3 size, float3 weights) {
            for (uint k = 0; k < size.z; k++) for (uint j = 0; j < size.y; j++) for (uint i = 0; i < size.x; i++)
                RELAX(i, j, k)
        }
        void scale(float4 *y, const float4 *x, uint2 span, float4 by) {
            for (uint i = span.x; i < span.y; i++)
                y[i] = (float4){x[i].x * by.x, x[i].y * by.y, x[i].z * by.z, x[i].w * by.w};
        }
    """,
    "mon banc/src/suite.cl": """
        #include "../../données communes/physics.h"
        #include <types.h>
        __kernel void push(__global Body *out_, __global const Body *in_, Scene s, float bias) {
            int i = get_global_id(0);
            if (i < s.count) { PUSH(s, i) }
        }
        __kernel void relax(__global float *next, __constant float *cells, uint3 size, float3 weights) {
            uint i = get_global_id(0), j = get_global_id(1), k = get_global_id(2);
            RELAX(i, j, k)
        }
        __kernel void scale(__global float4 *y, __global const float4 *x, uint2 span, float4 by) {
            uint i = span.x + get_global_id(0);
            if (i < span.y) y[i] = x[i] * by;
        }
    """,
    "mon banc/src/suite.cu": """
        #include <cuda_runtime.h>
        #include "../../données communes/physics.h"
        #include <types.h>
        typedef unsigned uint;
        #define INDEX(axis) (blockIdx.axis * blockDim.axis + threadIdx.axis)
        __global__ void push(Body *out_, const Body *__restrict__ in_, const Scene s, float bias) {
            int i = INDEX(x);
            if (i < s.count) { PUSH(s, i) }
        }
        __global__ void relax(float *next, const float *cells, dim3 size, float3 weights) {
            uint i = INDEX(x), j = INDEX(y), k = INDEX(z);
            RELAX(i, j, k)
        }
        __global__ void scale(float4 *y, const float4 *x, uint2 span, float4 by) {
            uint i = span.x + INDEX(x);
            if (i < span.y) y[i] = make_float4(x[i].x * by.x, x[i].y * by.y, x[i].z * by.z, x[i].w * by.w);
        }
    """,
    "mon banc/src/push.comp": """#version 450
        #include "../../données communes/physics.h"
        #include "types.h"
        layout(local_size_x = 16) in;
        layout(binding = 0) writeonly buffer Out { Body out_[]; };
        layout(binding = 1) readonly buffer In { Body in_[]; };
        struct Scene { int count; Wall wall; float gains[3]; uvec2 ids; };
        layout(push_constant) uniform Constants { Scene s; float bias; };
        void main() {
            int i = int(gl_GlobalInvocationID.x);
            if (i < s.count) { PUSH(s, i) }
        }
    """,
    "mon banc/src/relax.comp": """#version 450
        #include "../../données communes/physics.h"
        layout(local_size_x = 4, local_size_y = 2, local_size_z = 2) in;
        layout(binding = 0) buffer Next { float next[]; };
        layout(binding = 1) buffer Cells { float cells[]; };
        layout(push_constant) uniform Constants { uvec3 size; vec3 weights; };
        void main() {
            uint i = gl_GlobalInvocationID.x, j = gl_GlobalInvocationID.y, k = gl_GlobalInvocationID.z;
            RELAX(i, j, k)
        }
    """,
    "mon banc/src/scale.comp": """#version 450
        layout(local_size_x = 16) in;
        layout(binding = 0) buffer Y { vec4 y[]; };
        layout(binding = 1) buffer X { vec4 x[]; };
        layout(push_constant) uniform Constants { uvec2 span; vec4 by; };
        void main() {
            uint i = span.x + gl_GlobalInvocationID.x;
            if (i < span.y) y[i] = x[i] * by;
        }
    """,
}
BODY = [["at", "float4"], ["id", "uint32"]]
WALL = [["normal", "float4"], ["offset", "float32"]]
SCENE = [["count", "int32"], ["wall", WALL], ["gains", "float32", 3], ["ids", "uint2"]]
PUSHED = """
def pushed(bodies, s, bias, np):
    distance = bodies["at"] @ s["wall"]["normal"] + s["wall"]["offset"]
    bodies["at"][:, 3] = distance * np.resize(s["gains"], len(bodies)) + bias
    bodies["id"] = bodies["id"] * s["ids"][0] + s["ids"][1]
    return bodies
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    for path, text in {**FILES, "mon banc/reference.py": PUSHED}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)

    def bench(entry, args, threads=("n",), block=(16,), passed=None):
        launch = {
            "source": ["src/suite.c", "src/suite.cl", "src/suite.cu", f"src/{entry}.comp"],
            "include_dirs": ["../données communes"],
            "entry": entry,
            "args": passed or list(args),
            "threads": threads,
            "block": block,
        }
        return kf.Benchmark(root=folder / "mon banc", sizes={"n": 37}, args=args, launch=launch)

    return bench


@pytest.fixture(
    params=[pytest.param(name, marks=pytest.mark.needs(tool)) for name, tool in (tools.BACKENDS | GPUS).items()]
)
def place(request):
    return request.param


def attempt(farm, place, bench):
    return farm.build(bench, place)[0] if place in GPUS else run_one(farm, bench, on=place)


def assert_works(farm, place, bench):
    result = attempt(farm, place, bench)
    assert (result.status, result.message, result.checked) == ("ok", "", place not in GPUS), result.message


def assert_invalid(result, says):
    assert (result.status, says in result.message) == ("invalid", True), result.message


def scene_args(scene):
    return {
        "moved": {"dtype": BODY, "shape": ["n"], "expect": {"function": "reference.py:pushed"}},
        "bodies": {"dtype": BODY, "shape": ["n"]},
        "s": scene,
        "bias": np.float32(0.25),
    }


def test_a_nested_padded_struct_by_value_and_structs_in_buffers(farm, suite, place):
    scene = {"dtype": SCENE, "value": ["n", [[1, 2, 3, 4], 0.5], [1, -2, 3], [3, 7]]}
    assert_works(farm, place, suite("push", scene_args(scene)))


def test_a_struct_that_lacks_its_padding_is_invalid(farm, suite, place):
    packed = [["count", "int32"], ["wall", "float32", 5], ["gains", "float32", 3], ["ids", "uint32", 2]]
    scene = {"dtype": packed, "value": ["n", [0] * 5, [0] * 3, [0] * 2]}
    assert_invalid(attempt(farm, place, suite("push", scene_args(scene))), "44 bytes")


def test_a_stencil_over_three_axes_with_vectors_of_three(farm, suite, place):
    shifted = "np.pad(cells, [(1, 0), (1, 0), (0, 0)])"
    args = {
        "next": {
            "dtype": "float32",
            "shape": [3, 5, 7],
            "expect": f"2 * cells + 3 * {shifted}[1:, :-1] + 5 * {shifted}[:-1, 1:]",
        },
        "cells": {"dtype": "float32", "shape": [3, 5, 7]},
        "size": {"dtype": "uint32x3", "value": [7, 5, 3]},
        "weights": {"dtype": "float32x3", "value": [2, 3, 5]},
    }
    assert_works(farm, place, suite("relax", args, threads=[7, 5, 3], block=[4, 2, 2]))


SCALARS = {"span": {"dtype": "uint2", "value": [0, "n"]}, "by": {"dtype": "float4", "value": [1, 2, 3, 4]}}


def test_vectors_by_value_and_in_buffers(farm, suite, place):
    vectors = {"dtype": "float4", "shape": ["n"]}
    assert_works(farm, place, suite("scale", {"y": {**vectors, "expect": "x * by"}, "x": vectors, **SCALARS}))


def test_one_buffer_passed_twice_works_in_place(farm, suite, place):
    args = {"x": {"dtype": "float4", "shape": ["n"], "role": "inout", "expect": "x * by"}, **SCALARS}
    assert_works(farm, place, suite("scale", args, passed=["x", "x", "span", "by"]))


def test_a_header_is_reached_through_a_folder_that_holds_none(farm, backend, tmp_path):
    (tmp_path / "deep/empty").mkdir(parents=True)
    (tmp_path / "deep/two.h").write_text("#define TWO 2\n")
    statement = '\n#include "../two.h"\ny[i] = TWO * x[i];'
    assert_works(farm, backend, elementwise(statement, root=tmp_path, launch={"include_dirs": ["deep/empty"]}))


def test_vectors_in_the_wrong_order_are_invalid(farm, suite, place):
    args = {"x": {"dtype": "float4", "shape": ["n"], "role": "scratch"}, **SCALARS}
    result = attempt(farm, place, suite("scale", args, passed=["x", "x", "by", "span"]))
    assert_invalid(result, "of 8 bytes, but the launch passes 'by', a float32x4 of 16 bytes")


@on_opencl
def test_a_scalar_behind_a_typedef_is_held_to_its_size(farm):
    source = "typedef float real; __kernel void k(__global real *out, const real alpha) { *out = alpha; }"
    right, wrong = (
        run_one(farm, single("k.cl", source, answer(3, "float32") | {"alpha": alpha}))
        for alpha in (np.float32(3), np.float64(3))
    )
    assert_passes(right)
    assert_invalid(wrong, "'alpha'")


@pytest.mark.needs("oclgrind")
def test_a_driver_that_checks_sizes_itself_is_left_to(farm):
    source = "typedef struct { int a, b; } Pair; __kernel void k(__global int *out, Pair pair) { *out = pair.b; }"
    (result,) = farm.run(single("k.cl", source, answer(3) | {"pair": np.int32(3)}), sanitize=True)
    assert_invalid(result, "the driver refuses 'pair', of 4 bytes")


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


@on_vulkan
@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("scalars", [ONE_BY_ONE, as_struct(TYPES)], ids=["one by one", "as a struct"])
def test_thirty_push_constants_with_aliases_and_gaps_among_the_bindings(farm, block, scalars):
    assert len(CONSTANTS) == 30
    assert_passes(run_one(farm, binary_op(scalars, block)))


def without(left_out, items):
    return {name: item for name, item in items.items() if name != left_out}


@on_vulkan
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


@on_vulkan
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


@on_vulkan
def test_a_struct_may_spell_its_padding_out(farm):
    declarations = "layout(push_constant) uniform Constants { float first; vec3 rest; };"
    block = {
        "dtype": [["first", "float32"], ["pad", "uint8", 12], ["rest", "float32x3"]],
        "value": [1, [0] * 12, [2, 3, 4]],
    }
    args = {"out": {"dtype": "float32", "shape": [4], "expect": "[1, 2, 3, 4]"}, "p": block}
    assert_passes(run_one(farm, shader(declarations, "result = vec4(first, rest);", args)))


@on_vulkan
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


@on_vulkan
def test_a_header_in_angle_brackets_is_explained(farm):
    keys = {"files": {"lib/one.h": ""}, "launch": {"include_dirs": ["lib"]}}
    result = run_one(farm, shader("#include <one.h>", "", answer(0), **keys))
    assert (result.status, 'only by #include "..."' in result.message) == ("compile_error", True)


@on_vulkan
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


@on_vulkan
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
