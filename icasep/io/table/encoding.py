"""Determines the text encoding of a table."""

import codecs
import math

lazy from charset_normalizer import from_bytes

from icasep.errors import InputError, OptionError
from icasep.io.byte_source import ByteSource

DETECTION_BYTES = 1 << 16
DETECTED_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
NON_ASCII_BYTES = bytes(range(128, 256))
# A file with more NUL characters than one in this many bytes is binary.
MIN_BYTES_PER_NUL = 20


def resolve_encoding(byte_source: ByteSource, requested_encoding: str | None) -> str:
    """Return the codec for the requested or else the detected encoding.

    The codec decodes a byte-order mark as a character, so that a rewritten copy keeps it.
    """
    encoding = requested_encoding or _detect_encoding(byte_source)
    try:
        "".encode(encoding)
    except LookupError, ValueError:
        raise OptionError(f"--encoding {encoding!r} is unknown. Try utf-8, cp1251 or shift_jis.") from None
    codec = codecs.lookup(encoding).name.removesuffix("-sig")
    if codec not in ("utf-16", "utf-32"):
        return codec
    is_big_endian = byte_source.read(0, 4).startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE))
    return f"{codec}-be" if is_big_endian else f"{codec}-le"


def _detect_encoding(byte_source: ByteSource) -> str:
    prefix = byte_source.read(0, DETECTION_BYTES)
    if b"\0" not in prefix and len(prefix) < byte_source.size:
        prefix = prefix.rstrip(NON_ASCII_BYTES)  # It may end within a UTF-8 sequence.
    matches = from_bytes(prefix, cp_isolation=DETECTED_ENCODINGS, threshold=math.inf)
    # Almost any bytes are valid cp1252, and a table has too little prose for `matches.best()` to rule it out.
    best_match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if best_match is None or str(best_match).count("\0") > len(prefix) / MIN_BYTES_PER_NUL:
        raise InputError(
            "it is not audio, EDF, BDF, .npy, or text in UTF-8, UTF-16 or cp1252. "
            "Convert it to WAV, EDF or CSV, or name a table's encoding with --encoding."
        )
    return best_match.encoding
