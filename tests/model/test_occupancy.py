"""Occupancy, against NVIDIA's own calculator and against LLVM's figure for AMD's chips."""

import itertools
import re
import subprocess

import llvmlite.binding as llvm
import pytest

from kernelfarm import Target
from kernelfarm.model.occupancy import with_occupancy
from kernelfarm.model.resources import Resources

# From the CUDA Programming Guide's table of compute capabilities: the threads, and the KiB of shared memory.
CARDS = {70: (2048, 96), 75: (1024, 64), 80: (2048, 164), 86: (1536, 100), 89: (1536, 100), 90: (2048, 228)}
CARDS |= {100: (2048, 228), 120: (1536, 100)}
CALCULATOR = """#include <cstdio>
#include <cuda_occupancy.h>
int main() {
    int capability, kib, threads, shared;
    cudaOccDeviceProp card; cudaOccFuncAttributes kernel; cudaOccDeviceState state; cudaOccResult result;
    while (scanf("%d %d %d %d %d %d", &capability, &card.maxThreadsPerMultiprocessor, &kib, &threads, &kernel.numRegs,
                 &shared) == 6) {
        card.computeMajor = capability / 10, card.computeMinor = capability % 10, card.warpSize = 32, card.numSms = 1;
        card.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024;
        card.regsPerBlock = card.regsPerMultiprocessor = 65536, card.sharedMemPerBlock = 48 << 10;
        card.reservedSharedMemPerBlock = capability >= 80 ? 1024 : 0, card.sharedMemPerMultiprocessor = kib << 10;
        card.sharedMemPerBlockOptin = card.sharedMemPerMultiprocessor - card.reservedSharedMemPerBlock;
        kernel.sharedSizeBytes = shared;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &card, &kernel, &state, threads, 0)) return 1;
        printf("%d\\n", result.activeBlocksPerMultiprocessor);
    }
}"""


@pytest.mark.needs("c++", "nvcc")
def test_nvidias_calculator_agrees(tmp_path):
    from cuda.pathfinder import find_nvidia_header_directory

    program, headers = tmp_path / "calculator", f"-I{find_nvidia_header_directory('cudart')}"
    subprocess.run(["c++", headers, "-o", program, "-xc++", "-"], input=CALCULATOR, text=True, check=True)
    cases = list(
        itertools.product(CARDS, [1, 32, 96, 100, 256, 768, 1024], [8, 33, 64, 97, 168, 255], [0, 3000, 33000])
    )
    asked = "".join(" ".join(map(str, [card, *CARDS[card], *rest, ""])) for card, *rest in cases)
    answers = subprocess.check_output([program], input=asked, text=True).split()
    for (card, threads, registers, shared), blocks in zip(cases, answers, strict=True):
        ours = with_occupancy(Resources(shared, registers), threads, Target.parse(f"cuda -arch=sm_{card}"))
        theirs = int(blocks) * -(-threads // 32) * 32 / CARDS[card][0]
        assert ours.occupancy == pytest.approx(theirs), (card, threads, registers, shared)


@pytest.mark.parametrize(
    ("chip", "most_waves"), [("gfx906", 10), ("gfx90a", 8), ("gfx942", 8), ("gfx1030", 16), ("gfx1100", 16)]
)
def test_llvm_agrees_for_amd(chip, most_waves):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("amdgcn-amd-amdhsa").create_target_machine(chip, codemodel="default")
    machine.set_asm_verbosity(True)
    for arrays, shared in itertools.product([1, 3, 5, 7], [4, 20_000, 40_000]):
        loads = "".join(f"%v{at} = load volatile <32 x float>, ptr addrspace(1) %own\n" for at in range(arrays))
        stores = "".join(f"store volatile <32 x float> %v{at}, ptr addrspace(1) %own\n" for at in range(arrays))
        listing = machine.emit_assembly(
            llvm.parse_assembly(f"""@shared = addrspace(3) global [{shared} x i8] undef
            declare i32 @llvm.amdgcn.workitem.id.x()
            define amdgpu_kernel void @k(ptr addrspace(1) %all) "amdgpu-flat-work-group-size"="256,256" {{
                %id = call i32 @llvm.amdgcn.workitem.id.x()
                %own = getelementptr <32 x float>, ptr addrspace(1) %all, i32 %id
                store volatile i8 1, ptr addrspace(3) @shared
                {loads}{stores} ret void }}""")
        )
        registers, waves = (int(re.search(rf"{name}: +(\d+)", listing)[1]) for name in (r"\.vgpr_count", "; Occupancy"))
        ours = with_occupancy(Resources(shared, registers), 256, Target.parse(f"rocm -mcpu={chip}"))
        # On RDNA a block of 256 is two waves for each SIMD, and LLVM counts the half of one that is left over.
        whole = waves - waves % 2 if chip.startswith("gfx1") else waves
        assert ours.occupancy == pytest.approx(whole / most_waves), (registers, shared)


@pytest.mark.parametrize(
    ("threads", "used", "limit"),
    [
        (256, Resources(0, 32), None),
        (256, Resources(0, 128), "registers"),
        (256, Resources(100_000, 32), "shared_memory"),
        (32, Resources(0, 32), "block_size"),
    ],
)
def test_the_limit_is_named(threads, used, limit):
    assert with_occupancy(used, threads, Target.parse("cuda -arch=sm_90")).occupancy_limit == limit
