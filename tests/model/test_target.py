import json

import pytest

from kernelfarm import Target, UsageError
from kernelfarm.model.target_kinds import TAGS


@pytest.mark.parametrize(
    "text",
    [
        "llvm -mcpu=znver3 -mattr=+avx2,-fma -num-cores=4 -keys=cpu,x86",
        "opencl -max_num_threads=64 '-model=Big Card'",
        "vulkan -supports_float16 -supports_int8=false",
        "rocm -mcpu=gfx90a:sramecc+:xnack- -max_threads_per_block=64 -max_num_threads=256",
        "cuda -arch=sm_80 -max_threads_per_block=1024 -max_num_threads=32",
        '{"kind": "cuda", "arch": "sm_80", "host": {"kind": "llvm", "mcpu": "znver3"}}',
        *TAGS,
    ],
)
def test_a_target_reads_back_what_it_prints(text):
    target = Target.parse(text)
    assert Target.parse(str(target)) == Target.parse(json.dumps(target.to_json())) == target


@pytest.mark.parametrize(
    ("text", "attribute", "value"),
    [
        ("opencl", "thread_warp_size", 1),
        ("vulkan", "thread_warp_size", 1),
        ("rocm -mcpu=gfx906", "thread_warp_size", 64),
        ("rocm -mcpu=gfx942:xnack-", "thread_warp_size", 64),
        ("rocm -mcpu=gfx1030", "thread_warp_size", 32),
        ("rocm -mcpu=gfx1100 -thread_warp_size=64", "thread_warp_size", 64),
        ("rocm -max_num_threads=1024", "max_threads_per_block", 1024),
        ("cuda -arch=sm_80", "max_shared_memory_per_block", 166912),
        ("nvidia/nvidia-h100", "arch", "sm_90a"),
        ("nvidia/nvidia-h100 -arch=sm_90", "arch", "sm_90"),
    ],
)
def test_what_follows_from_a_name(text, attribute, value):
    assert Target.parse(text).attributes[attribute] == value


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("lvm", "Did you mean 'llvm'"),
        ("sm_90", "Did you mean 'cuda -arch=sm_90'"),
        ("gfx90a", "Did you mean 'rocm -mcpu=gfx90a'"),
        ("H100", "Did you mean 'nvidia/nvidia-h100'"),
        ("nvidia/h100", "Did you mean 'nvidia/nvidia-h100'"),
        ("cuda -acrh=sm_80", "Did you mean 'arch'"),
        ("cuda -arch=sm_81", "sm_80"),
        ("cuda -arch=sm_80a", "no CUDA architecture"),
        ("rocm -mcpu=sm_80", "gfx906"),
        ("rocm -mcpu=gfx90a:xnack", r"\+ or -"),
        ("rocm -mtriple=x86_64", "amdgcn-amd-amdhsa"),
        ("llvm -mcpu=native", "builder's hardware"),
        ("llvm mcpu", "-name=value"),
        ("opencl -max_num_threads=many", "whole number"),
        ("opencl -max_num_threads=" + "9" * 19, "whole number"),
        ("vulkan -supports_int8=maybe", "1 or 0"),
        ('{"mcpu": "gfx906"}', "kind"),
        ("{", "not valid JSON"),
        ("", "not a target"),
    ],
)
def test_a_bad_target_names_its_fault(text, says):
    with pytest.raises(UsageError, match=says):
        Target.parse(text)
