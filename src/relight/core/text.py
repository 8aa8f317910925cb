"""Turning bytes into text, and text into something that is safe to show."""

import re

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
"""Given more code pages than this, chardet mistakes Windows-1252 for them."""
SAMPLE_BYTES = 4 * 2**20

# Control codes but tab and line feed, what changes the direction of text, and lone surrogates.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def encoding_of(sample: bytes) -> str:
    """One of ENCODINGS, or "utf-8" for bytes that are not text."""
    import chardet

    found = chardet.detect(
        sample, include_encodings=ENCODINGS, max_bytes=SAMPLE_BYTES, compat_names=False
    )
    return found["encoding"] or "utf-8"


def decode(content: bytes) -> str:
    return content.decode(encoding_of(content), errors="replace")


def printable(text: str) -> str:
    r"""With whatever a terminal would obey spelled out, such as \x1b."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
