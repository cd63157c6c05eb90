"""Escaping of untrusted text for the terminal. Standard library only, because `--help` loads it."""

import re

# Control codes, line separators, bidirectional controls, and the surrogates of undecodable bytes.
_UNPRINTABLE_PATTERN = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def escape_unprintable(text: str) -> str:
    """Replace control characters by backslash escapes, so that the terminal does not interpret them."""
    if text.isprintable():
        return text
    return re.sub(_UNPRINTABLE_PATTERN, lambda match: ascii(match[0])[1:-1], text)
