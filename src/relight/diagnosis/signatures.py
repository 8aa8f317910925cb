"""What a signature is: a library's own words for a failure, and what they mean."""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

from relight.core.evidence import Cause


class Rank(IntEnum):
    """How much a line explains. The highest rank in a log decides, then the earliest line."""

    HINT = 1
    """A warning that counts only when nothing else went wrong."""
    KNOCK_ON = 2
    """What the survivors say after some other failure."""
    BUG = 3
    """An ordinary Python error, which no cluster caused."""
    SYMPTOM = 4
    """Names the part that failed, and would also appear if a worker had died."""
    DEATH = 5
    """A process ended, without saying why."""
    FAILURE = 6
    """A failure of its own, which a root cause may still lie behind."""
    ROOT = 7
    RESOURCE = 8
    """Memory or hardware gave out, which makes other things fail in turn."""


@dataclass(frozen=True)
class Signature:
    cause: Cause
    rank: Rank
    advice: str
    phrases: str
    """Lower-case phrases, between bars or on separate lines. `*` stands for any text, and `^`
    and `$` for a line's ends. They are not regular expressions, so that matching stays linear."""
    only_if: str = ""
    """A regular expression that the line must also match."""
    unless: str = ""
    """A regular expression that marks the line as harmless, or as another signature's."""
    settings: dict[str, str] = field(default_factory=dict)
    lasting: bool = False
    in_warnings: bool = False
    """Also counts in Python warnings and in NCCL's INFO lines, which are otherwise ignored."""

    @cached_property
    def patterns(self) -> list[list[str]]:
        """Each phrase as the pieces that must appear in order."""
        phrases = (phrase.strip() for phrase in self.phrases.replace("\n", "|").split("|"))
        return [
            phrase.replace("^", "\n").replace("$", "\n").split("*") for phrase in phrases if phrase
        ]
