"""What a running command has printed, as its worker and the tracker each keep it for whoever follows."""

from kernelfarm.model.command import OUTPUT_FILES, STREAMED_BYTES, Printed

# So that one message stays small, and heartbeats get through.
_BATCH_BYTES = 1 << 20


class Transcript:
    def __init__(self) -> None:
        self._pieces: list[Printed] = []
        self._lengths = dict.fromkeys(OUTPUT_FILES, 0)

    def __len__(self) -> int:
        return len(self._pieces)

    def add(self, piece: Printed) -> None:
        """A piece that it has had before is dropped, and so is all that comes after it is full."""
        length = self._lengths.get(piece.stream)
        if length is not None and sum(self._lengths.values()) < STREAMED_BYTES and (new := piece.after(length)):
            self._pieces.append(Printed(piece.stream, length, new))
            self._lengths[piece.stream] += len(new)

    def batch_from(self, position: int) -> list[Printed]:
        """Return some of the pieces from that one on."""
        batch, room = list[Printed](), _BATCH_BYTES
        while position + len(batch) < len(self._pieces) and room > 0:
            batch.append(self._pieces[position + len(batch)])
            room -= len(batch[-1].data)
        return batch
