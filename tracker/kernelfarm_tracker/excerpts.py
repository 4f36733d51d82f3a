"""Reads the ends of a blob, for a report."""

import contextlib

from kernelfarm.model.records import Excerpt
from kernelfarm.model.validation import DIGEST
from kernelfarm_tracker.blob_store import BlobStore

_LONGEST_END, _CHUNK_BYTES = 4 << 20, 1 << 20


async def read_excerpt(blobs: BlobStore, digest: str, head_bytes: int, tail_bytes: int) -> Excerpt:
    if not (DIGEST.fullmatch(digest) and digest in blobs):
        return Excerpt()
    head_bytes, tail_bytes = (min(max(each, 0), _LONGEST_END) for each in (head_bytes, tail_bytes))
    size_bytes, head, tail = blobs.size_of(digest), b"", b""
    try:
        async with contextlib.aclosing(blobs.backend.read(digest, _CHUNK_BYTES)) as chunks:
            async for chunk in chunks:
                room = head_bytes - len(head)
                head += chunk[:room]
                if tail_bytes:
                    tail = (tail + chunk[room:])[-tail_bytes:]
                elif len(head) == head_bytes:
                    break
    except FileNotFoundError:
        return Excerpt()
    return Excerpt(size_bytes, head, tail)
