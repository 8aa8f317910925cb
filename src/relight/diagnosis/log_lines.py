"""Turns a raw log into the few lines worth matching, in time linear in its size."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]")
_ESCAPED_COLOUR = ("\\u001b", "\\x1b", "\\033")
_FRAME = re.compile(r'File \\?"[^"]{1,300}", line \d')
_QUOTED_CODE = re.compile(
    r"\s*(?:>\s+)?(?:raise \w|except[ :]|assert |def \w|class \w|#(?!\d))"  # Python
    r"|\s*-+> ?\d+ |\s{2,}\d{1,5} {2,}\S|\s*│ [❱ ] +\d+ "  # IPython's and Rich's listings
)
_LONGEST_LINE = 4000
_OVERLAP = 400
_REPEATS_KEPT = 20
_FILTER_ABOVE = 500_000
_NO_HEX_DIGITS = str.maketrans("", "", "0123456789abcdef")


def candidate_lines(text: str, words: Iterable[str]) -> list[str]:
    """Lines that may hold one of the lower-case `words`, less quoted code and long repetitions."""
    lines = list(_split(_unescape(text)))
    indices = _containing(lines, words) if len(text) > _FILTER_ABOVE else range(len(lines))
    repeats: Counter[str] = Counter()
    last_of_kind: dict[str, int] = {}
    kept = set()
    for index in indices:
        kind = lines[index].translate(_NO_HEX_DIGITS)
        repeats[kind] += 1
        last_of_kind[kind] = index
        if repeats[kind] <= _REPEATS_KEPT:
            kept.add(index)
    ordered = sorted(kept.union(last_of_kind.values()))
    return [lines[index].strip() for index in ordered if not _is_code(lines, index)]


def _unescape(text: str) -> str:
    # A lone surrogate could be neither searched by Arrow nor printed.
    text = text.encode("utf-8", "replace").decode()
    for escape in _ESCAPED_COLOUR:
        text = text.replace(escape, "\x1b")
    text = _COLOUR.sub("", text)
    for escape, plain in (("\\\\n", "\n"), ("\\n", "\n"), ("\\'", "'"), ("\r\n", "\n")):
        text = text.replace(escape, plain)
    return text


def _split(text: str) -> Iterator[str]:
    for line in filter(None, text.splitlines()):
        if len(line) <= _LONGEST_LINE:
            yield line
        else:
            for start in range(0, len(line), _LONGEST_LINE - _OVERLAP):
                yield line[start : start + _LONGEST_LINE]


def _containing(lines: list[str], words: Iterable[str]) -> Iterable[int]:
    """Arrow's RE2 looks for every word in one pass; it is only worth importing for a long log."""
    import pyarrow as pa
    import pyarrow.compute as pc

    pattern = "|".join(re.escape(word.strip("\n")) for word in words)
    found = pc.match_substring_regex(pc.ascii_lower(pa.array(lines, pa.large_string())), pattern)
    indices: list[int] = pc.indices_nonzero(found).to_pylist()
    return indices


def _is_code(lines: list[str], index: int) -> bool:
    """Is this a traceback's frame or the source under one, whatever prefix a logger put first?"""
    line = lines[index]
    if _QUOTED_CODE.match(line) or (_FRAME.search(line) and "Error" not in line):
        return True
    for above in range(index - 1, max(index - 6, -1), -1):
        if frame := _FRAME.search(lines[above]):
            margin = slice(frame.start(), frame.start() + 2)
            return all(quoted[margin] == "  " for quoted in lines[above + 1 : index + 1])
    return False
