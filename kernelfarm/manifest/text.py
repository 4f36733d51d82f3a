"""Text as editors save it."""

import io
import json


def decode(content: bytes, errors: str) -> str:
    """Read UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, and with any system's line ends."""
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), errors).read()
