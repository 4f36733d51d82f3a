"""The table of back ends, from which every other list of them is derived. See docs/new-backend.md.

Targets' attributes have TVM's names, but for a few limits.
"""

from kernelfarm.model import vulkan_features
from kernelfarm.model.backend_spec import BackendSpec, Language, SandboxNeeds, Trait, gpu_limits

VULKAN_1_1, SPIRV_1_3 = 1 << 22 | 1 << 12, 0x10300
# TVM's Vulkan targets may name these too.
_TVM_FEATURES = "float32 int32 storage_buffer_storage_class push_descriptor dedicated_allocation"

_LIKE_IR = Trait.LINKABLE | Trait.EMITTED_ON_DEMAND
_LIKE_C = _LIKE_IR | Trait.PREPROCESSED
_FROM_TVM = Trait.BINARY | Trait.FROM_TVM

UPGRADE = "Upgrade kernelfarm on a builder."
_GET_CC = "Install a C compiler, such as Debian's gcc or gcc-aarch64-linux-gnu, on a builder, and check its $CC."
_GET_CXX = "Install a C++ compiler, such as Debian's g++ or g++-aarch64-linux-gnu, on a builder, and check its $CXX."
_GET_OPENCL = "Only a driver compiles it, so start a device server that has an OpenCL device."
_GET_GLSLANG = "Install glslangValidator, from Debian's glslang-tools, on a builder."
_GET_NVRTC = "Install the 'cuda' extra on a builder, with an NVRTC no newer than the device's driver."
_GET_NVCC = "Install the 'cuda' extra and g++ on a builder, or set CUDACXX there to an nvcc no newer than the driver."
_GET_ROCM = "Install the 'rocm' extra on a builder."
_GET_HIPRTC = "Install the 'rocm' extra and ROCm's hipRTC on a builder, and set ROCM_PATH."
_GET_CLANG = "Install the 'rocm' extra on a builder, with HIP's headers and clang under ROCM_PATH, or set HIPCXX."
_GET_LLD = "Install the 'rocm' extra and ld.lld 15 or later, from ROCm or Debian's lld-16, on a builder."

_CPU = BackendSpec(
    name="cpu",
    languages=(
        Language("c", ".c", ".system_c", _GET_CC, _LIKE_C),
        Language("c++", ".cpp .cc .cxx .C .h .hh .hpp", ".system_c", _GET_CXX, _LIKE_C),
        Language("llvm", ".ll", ".llvm_ir", "", _LIKE_IR),
        Language("tvm", ".tar", ".tvm_artifact", UPGRADE, _FROM_TVM),
    ),
    generated_in="llvm",
    device_module=".cpu",
    remedy="Reinstall llvmlite.",
    sanitizer_remedy="AddressSanitizer's and UBSan's libraries, from Debian's libasan8 and libubsan1",
    preference=30,
    target_kind="llvm",
    attributes={"mtriple": "x86_64-unknown-linux-gnu", "mcpu": str, "mattr": tuple, "num-cores": int},
    sandbox=SandboxNeeds(variables="CC CXX", programs="CC=cc CXX=c++"),
    has_grid=False,
    python_arrays="numpy",
    takes_null_pointers=True,
    parameter_remedy="A compiler's vector type has to be passed by pointer, or as a struct of plain numbers.",
)

_OPENCL = BackendSpec(
    name="opencl",
    languages=(Language("opencl", ".cl .opencl", None, _GET_OPENCL, Trait.PREPROCESSED | Trait.LINKABLE),),
    generated_in="opencl",
    device_module=".opencl",
    remedy="Install the 'opencl' extra and a driver, such as Debian's pocl-opencl-icd.",
    sanitizer_remedy="Oclgrind, from the 'sanitize' extra",
    preference=40,
    attributes={
        **gpu_limits(256, 16384, 1),  # a warp of 1 is the only one that is safe on every device
        "max_function_args": int,
        "max_constant_buffer_size": int,
        # For a kernel that declares reqd_work_group_size, where that lifts the limit on threads.
        "max_reqd_work_group_size": int,
    },
    sandbox=SandboxNeeds(
        variables="OCL* OPENCL_* POCL_* PYOPENCL_* RUSTICL_* INTEL_* ZE_*",
        search_paths="OCL_ICD_VENDORS OCL_ICD_FILENAMES",
        files="/etc/OpenCL",
        devices="dri dxg mali accel",
    ),
    # Software drivers count the host's cores rather than those that they may use.
    environment={"POCL_MAX_PTHREAD_COUNT": "{cores}", "POCL_CPU_MAX_CU_COUNT": "{cores}", "PYOPENCL_NO_CACHE": "1"},
    takes_local_memory=True,
    pads_vectors=True,
)

_VULKAN = BackendSpec(
    name="vulkan",
    languages=(
        Language("glsl", ".comp .glsl", ".vulkan", _GET_GLSLANG, Trait.PREPROCESSED),
        Language("spirv", ".spv", ".vulkan", "", Trait.BINARY),
    ),
    generated_in="glsl",
    device_module=".vulkan",
    remedy="Install the 'vulkan' extra, libvulkan1 and a Vulkan 1.2 driver, such as Debian's mesa-vulkan-drivers.",
    preference=50,
    # Other than for threads, the defaults are the least that the specification allows a device.
    attributes={
        **gpu_limits(256, 16384, 1),
        **{f"max_grid_size_{axis}": 65535 for axis in "xyz"},
        "max_push_constants_size": 128,
        "max_uniform_buffer_range": 16384,
        "max_storage_buffer_range": 1 << 27,
        "max_per_stage_descriptor_storage_buffer": int,
        "max_bound_descriptor_sets": 4,
        "supported_subgroup_operations": 1,
        "vulkan_api_version": VULKAN_1_1,
        "max_spirv_version": SPIRV_1_3,
        **{f"supports_{feature}": bool for feature in (*vulkan_features.FEATURES, *_TVM_FEATURES.split())},
        **dict.fromkeys(("device_type", "device_name", "driver_name"), str),
        "driver_version": int,
    },
    sandbox=SandboxNeeds(
        variables="VK_* MESA_* LP_* GALLI* RADV_* ANV_* INTEL_* __GL*",
        search_paths="VK_ICD_FILENAMES VK_DRIVER_FILES VK_LAYER_PATH VK_LAYER_SETTINGS_PATH",
        files="/etc/vulkan /etc/glvnd /etc/drirc /run/opengl-driver",
        devices="dri dxg mali",
    ),
    environment={"LP_NUM_THREADS": "{cores}"},
    launch_keys=("spec",),
    default_entry="main",  # GLSL has no other name for an entry point
    has_push_constants=True,
    parameter_remedy="A binding has to be one storage or uniform buffer, and not an image or an array of buffers.",
)

_CUDA = BackendSpec(
    name="cuda",
    languages=(
        Language("cuda", ".cu .cuh", ".cuda", _GET_NVRTC, _LIKE_C),
        Language("ptx", ".ptx", ".cuda", _GET_NVRTC),
        Language("cubin", ".cubin", ".cuda", _GET_NVRTC, Trait.BINARY),
        Language("llvm-nvptx", "", ".cuda", _GET_NVRTC, _LIKE_IR, architecture="nvptx64"),
        Language("tvm-cuda", "", ".tvm_artifact", _GET_NVRTC, _FROM_TVM),
    ),
    compilers={"nvrtc": ("cuda", _GET_NVRTC), "nvcc": ("cuda", _GET_NVCC)},
    host_compiler="nvcc",
    python_arrays="cupy",
    generated_in="llvm-nvptx",
    device_module=".cuda",
    remedy="Install the 'cuda' extra and NVIDIA's driver.",
    sanitizer_remedy="compute-sanitizer, from the 'cuda' extra or the CUDA toolkit",
    preference=10,
    attributes={
        "arch": str,
        **gpu_limits(1024, 49152, 32),
        "max_block_size_z": 64,
        "max_grid_size_x": 2**31 - 1,
        "max_grid_size_y": 65535,
        "max_grid_size_z": 65535,
        "registers_per_block": 65536,
        "l2_cache_size_bytes": int,
    },
    sandbox=SandboxNeeds(
        variables="CUDA* NVIDIA_* NVCC_* __NV* KFARM_CUDA_BINDING",
        search_paths="CUDA_HOME CUDA_PATH",
        files="/etc/nvidia",
        devices="nvidia nvhost nvmap nvgpu dxg",
        programs="CUDACXX=nvcc CUDAHOSTCXX=g++",
    ),
    # Loading code at its first launch would wait for the blocking kernel, which waits for that launch.
    environment={"CUDA_MODULE_LOADING": "EAGER"},
    visible_devices="CUDA_VISIBLE_DEVICES",
    launch_keys=("shared_bytes", "cooperative", "cluster"),
    takes_null_pointers=True,
)

_ROCM = BackendSpec(
    name="rocm",
    languages=(
        Language("hip", ".hip", ".rocm", _GET_HIPRTC, _LIKE_C),
        Language("hsaco", ".hsaco", ".rocm", _GET_ROCM, Trait.BINARY),
        Language("llvm-amdgpu", "", ".rocm", _GET_LLD, _LIKE_IR, architecture="amdgcn"),
        Language("tvm-rocm", "", ".tvm_artifact", _GET_ROCM, _FROM_TVM),
    ),
    compilers={"hiprtc": ("hip", _GET_HIPRTC), "clang": ("hip", _GET_CLANG)},
    host_compiler="clang",
    python_arrays="cupy",
    generated_in="llvm-amdgpu",
    device_module=".rocm",
    remedy="Install ROCm and the 'rocm' extra, and set ROCM_PATH. Before hip-python 10, set LD_LIBRARY_PATH too.",
    preference=20,
    attributes={
        "mcpu": str,
        "mtriple": "amdgcn-amd-amdhsa-hcc",
        "mattr": tuple,
        **gpu_limits(256, 65536, 64),
        "max_threads_per_axis": 2**32 - 1,
    },
    sandbox=SandboxNeeds(
        "HIP* ROC* HSA_* AMD_* GPU_*", "ROCM_PATH HIP_PATH", devices="kfd dri", programs="HIPCXX=amdclang++"
    ),
    visible_devices="ROCR_VISIBLE_DEVICES",
    launch_keys=("shared_bytes", "cooperative"),
    takes_null_pointers=True,
)

REGISTRY = {spec.name: spec for spec in (_CPU, _OPENCL, _VULKAN, _CUDA, _ROCM)}


def sandbox_needs(kind: str) -> list[str]:
    """Return one field of SandboxNeeds, for all back ends together. One vendor's driver may serve several of them."""
    return [item for spec in REGISTRY.values() for item in getattr(spec.sandbox, kind).split()]
