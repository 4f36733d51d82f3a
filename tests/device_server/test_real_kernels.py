"""Kernels written as real suites write them. They run where they can, and for a GPU they are built and verified."""

import numpy as np
import pytest

import kernelfarm as kf
from tests.support import tools
from tests.support.kernels import answer, assert_invalid, assert_passes, elementwise, run_one, single

GPUS = {"cuda -arch=sm_80": "nvrtc", "rocm -mcpu=gfx90a": "hiprtc"}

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


@pytest.mark.needs("opencl")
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
