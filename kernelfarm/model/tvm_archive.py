"""What TVM's export_library writes: a tar file of objects, or a shared library. Either may be damaged."""

import gzip
import io
import itertools
import tarfile
from collections.abc import Mapping
from typing import Any, NamedTuple

from kernelfarm.model import tvm_modules
from kernelfarm.model.tensors import SYMBOL_PREFIX

MAX_UNPACKED_BYTES, MAX_MEMBERS = 256 << 20, 16
ELF_MAGIC, _GZIP_MAGIC = b"\x7fELF", b"\x1f\x8b"
# The symbol under which TVM embeds its other modules.
_EMBEDDED = f"{SYMBOL_PREFIX}_library_bin"
# By the kind that TVM gives a module.
LANGUAGE_OF_KIND = {"cuda": "tvm-cuda", "hip": "tvm-rocm"}


class ArchiveError(ValueError):
    """Its message follows the artifact's path, and so calls the artifact "it"."""


class GpuBinary(NamedTuple):
    """What a builder makes of an artifact for a GPU, and sends to a device as one tar file."""

    host_code: bytes
    # As TVM embedded them. Their device code may still be source.
    modules: bytes
    device_code: bytes

    def pack(self) -> bytes:
        stream = io.BytesIO()
        with tarfile.open(fileobj=stream, mode="w") as archive:
            for name, content in self._asdict().items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        return stream.getvalue()


def language_of(content: bytes) -> str:
    """Return the language of an artifact, which tells its back end."""
    try:
        embedded = embedded_modules(unpack(content))
        kinds = [kind for kind, _ in tvm_modules.split(embedded)] if embedded else []
    except Exception:  # the builder says how it is damaged
        return "tvm"
    return next((LANGUAGE_OF_KIND[kind] for kind in kinds if kind in LANGUAGE_OF_KIND), "tvm")


def unpack(content: bytes) -> dict[str, bytes]:
    """Return the files by name. They are unpacked in memory, so a name can't make this write outside a folder."""
    if content.startswith(ELF_MAGIC):
        return {"": content}
    if content.startswith(_GZIP_MAGIC):
        content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_UNPACKED_BYTES + 1)
    too_large = ArchiveError(f"it unpacks to over {MAX_UNPACKED_BYTES} bytes, or over {MAX_MEMBERS} files")
    if len(content) > MAX_UNPACKED_BYTES:
        raise too_large
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
        members = list(itertools.islice(archive, MAX_MEMBERS + 1))
        if len(members) > MAX_MEMBERS or sum(member.size for member in members) > MAX_UNPACKED_BYTES:
            raise too_large
        return {member.name: _read(archive, member) for member in members if not member.isdir()}


def has_embedded_modules(binary: bytes) -> bool:
    return f"{_EMBEDDED}\0".encode() in binary


def embedded_modules(files: Mapping[str, bytes]) -> bytes | None:
    """Return the bytes that tvm_modules reads, if any file has them."""
    for binary in filter(has_embedded_modules, files.values()):
        from elftools.elf.elffile import ELFFile  # slow to import, and most clients never need it

        elf: Any = ELFFile(io.BytesIO(binary))
        table = elf.get_section_by_name(".dynsym" if elf["e_type"] == "ET_DYN" else ".symtab")
        (symbol,) = table.get_symbol_by_name(_EMBEDDED)
        section = elf.get_section(symbol["st_shndx"])
        start = section["sh_offset"] + symbol["st_value"] - section["sh_addr"]
        return binary[start : start + symbol["st_size"]]
    return None


def _read(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    if not (member.isfile() and (stream := archive.extractfile(member))):
        raise ArchiveError(f"{member.name[:80]!r} in it is not a plain file")
    return stream.read()
