import pytest

from kernelfarm import Target
from kernelfarm.model import verifier
from kernelfarm.model.job import File, Job, Launch, Program, Source
from kernelfarm.model.resources import Resources
from kernelfarm.model.result import TaskFailedError
from kernelfarm.model.tasks import Kernel, Product


def verify(target, grid=(1,), block=(1,), shared_bytes=0, **kernel):
    target = Target.parse(target)
    launch = Launch(0, "k", grid=grid, block=block, shared_bytes=shared_bytes)
    program = Program(target.backend, (Source("c", (File("k.c", ""),)),), (launch,))
    verifier.verify_geometry(program, target)
    product = Product("", (File("k", ""),), (Kernel("k", "k", **kernel),))
    return verifier.verify_binaries(Job("job"), program, [product], target)[1]


@pytest.mark.parametrize(
    ("suits", "refuses", "launch", "says"),
    [
        ("cuda", "vulkan", {"block": (512,)}, "512 threads in a block, but the limit is 256"),
        ("rocm", "cuda", {"block": (1, 1, 128), "grid": (1, 1, 1)}, "128 threads along a block's z"),
        ("cuda", "vulkan", {"grid": (70000,)}, "70000 blocks along x, but the limit is 65535"),
        ("cuda", "rocm", {"grid": (2**25,), "block": (256,)}, f"{2**33} threads along x"),
        (
            "nvidia/nvidia-h100",
            "nvidia/nvidia-t4",
            {"shared_bytes": 65536, "resources": Resources(shared_bytes=4)},
            "65540 bytes of shared memory, but the limit is 65536",
        ),
        (
            "cuda -registers_per_block=131072",
            "cuda",
            {"block": (1000,), "resources": Resources(registers=65)},
            "73728 registers in a block",
        ),
        ("vulkan -supports_float16=1", "vulkan", {"needs": {"supports_float16": 1}}, "needs supports_float16"),
        (
            "vulkan -supported_subgroup_operations=5",
            "vulkan -supported_subgroup_operations=9",
            {"needs": {"supported_subgroup_operations": 5}},
            "supported_subgroup_operations=5, but that is 9",
        ),
    ],
)
def test_limits_are_the_targets_own(suits, refuses, launch, says):
    verify(suits, **launch)
    with pytest.raises(TaskFailedError) as caught:
        verify(refuses, **launch)
    assert caught.value.status == "invalid"
    assert says in caught.value.message
    assert f"'{Target.parse(refuses)}'" in caught.value.message


def test_an_empty_grid_is_one_block_whatever_its_other_axes():
    assert verify("vulkan", (0, 10**6), (1, 1), resources=Resources(8, 4, 2)) == (Resources(8, 4, 2),)
