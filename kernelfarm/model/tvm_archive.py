"""What TVM's export_library writes."""

import gzip
import io

from kernelfarm.model.tensors import SYMBOL_PREFIX

MAX_UNPACKED_BYTES = 256 << 20
_GZIP_MAGIC = b"\x1f\x8b"
# The symbol under which TVM embeds device code.
_DEVICE_CODE = f"{SYMBOL_PREFIX}_library_bin\0".encode()


def language_of(content: bytes) -> str:
    """Return which back end's artifact it is. Each embedded module follows its kind, as a string with a length."""
    try:
        if content.startswith(_GZIP_MAGIC):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_UNPACKED_BYTES)
    except Exception:  # the builder says how it is damaged
        return "tvm"
    kinds = {b"cuda": "tvm-cuda", b"hip": "tvm-rocm"} if _DEVICE_CODE in content else {}
    return next((name for kind, name in kinds.items() if len(kind).to_bytes(8, "little") + kind in content), "tvm")
