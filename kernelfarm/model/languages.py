"""Which source files there are, and which back ends can run them."""

BACKENDS = ("cpu", "opencl", "vulkan", "cuda", "rocm")

LANGUAGE_OF_SUFFIX = {
    ".c": "c",
    ".cpp": "c++",
    ".cc": "c++",
    ".cxx": "c++",
    ".ll": "llvm",
    ".tar": "tvm",
    ".cl": "opencl",
    ".comp": "glsl",
    ".glsl": "glsl",
    ".spv": "spirv",
    ".cu": "cuda",
    ".ptx": "ptx",
    ".cubin": "cubin",
    ".hip": "hip",
    ".hsaco": "hsaco",
}

# LLVM IR is for the CPU unless its triple begins with one of these.
LANGUAGE_OF_ARCHITECTURE = {"nvptx64": "llvm-nvptx", "amdgcn": "llvm-amdgpu"}

BACKEND_OF_LANGUAGE = {
    "llvm": "cpu",
    "llvm-nvptx": "cuda",
    "llvm-amdgpu": "rocm",
    "c": "cpu",
    "c++": "cpu",
    "tvm": "cpu",
    "opencl": "opencl",
    "glsl": "vulkan",
    "spirv": "vulkan",
    "cuda": "cuda",
    "ptx": "cuda",
    "cubin": "cuda",
    "hip": "rocm",
    "hsaco": "rocm",
}

# A source that is only the name of a built-in kernel, and the language that the builder writes it in.
GENERATED = "generated"
WRITTEN_IN = {"cpu": "llvm", "opencl": "opencl", "vulkan": "glsl", "cuda": "llvm-nvptx", "rocm": "llvm-amdgpu"}

BINARY = frozenset({"tvm", "spirv", "cubin", "hsaco"})
PREPROCESSED = frozenset({"c", "c++", "opencl", "glsl", "cuda", "hip"})

# Only a device's own driver can compile these, so its server builds them.
BUILT_BY_DRIVER = frozenset({"opencl"})

# What to install where no worker can build a language.
REMEDIES = {
    **dict.fromkeys((GENERATED, "tvm"), "Upgrade kernelfarm on a builder."),
    "c": "Install a C compiler, such as Debian's gcc or gcc-aarch64-linux-gnu, on a builder, and check its $CC.",
    "c++": "Install a C++ compiler, such as Debian's g++ or g++-aarch64-linux-gnu, on a builder, and check its $CXX.",
    "opencl": "Only a driver compiles it, so start a device server that has an OpenCL device.",
    "glsl": "Install glslangValidator, from Debian's glslang-tools, on a builder.",
    **dict.fromkeys(
        ("cuda", "ptx", "cubin", "llvm-nvptx"),
        "Install the 'cuda' extra on a builder, with an NVRTC no newer than the device's driver.",
    ),
    "hip": "Install the 'rocm' extra and ROCm's hipRTC on a builder, and set ROCM_PATH.",
    "hsaco": "Install the 'rocm' extra on a builder.",
    "llvm-amdgpu": "Install the 'rocm' extra and ld.lld 15 or later, from ROCm or Debian's lld-16, on a builder.",
}


def cuda_machine(major_release: int) -> str:
    """Name what a CUDA driver can load: cubins from its own release of the toolkit, and from older ones."""
    return f"a CUDA {major_release} driver"
