"""Lets host code that calls CUDA's runtime be built as HIP, whose runtime has the same calls under its own names."""

import re
from pathlib import Path

from kernelfarm.model.preprocessor import without_comments
from kernelfarm.model.text import from_bytes
from kernelfarm.worker.compiling import Compilation

# The names that differ in more than their prefix.
_IRREGULAR = {
    "cudaDeviceProp": "hipDeviceProp_t",
    "cudaDevAttrMultiProcessorCount": "hipDeviceAttributeMultiprocessorCount",
    "cudaFreeHost": "hipHostFree",
    "cudaMallocHost": "hipHostMalloc",
}


def as_hip(compilation: Compilation, runtime_header: Path) -> str:
    """Return a macro for each of CUDA's names that the source uses and HIP's header has, unless the source has one."""
    code = without_comments(compilation.read_all())
    known = set(re.findall(r"\bhip\w+", from_bytes(runtime_header.read_bytes())))
    used = set(re.findall(r"\bcuda[A-Z]\w*", code)) - set(re.findall(r"#\s*define\s+(\w+)", code))
    renamed = {
        name: _IRREGULAR.get(name, "hip" + name.removeprefix("cuda").replace("DevAttr", "DeviceAttribute"))
        for name in sorted(used)
    }
    return "".join(f"#define {name} {own}\n" for name, own in renamed.items() if own in known)
