"""Removes secrets from text, by their form and by their value."""

import os
import re
from typing import Any
from urllib.parse import quote, unquote

MASK = "[redacted]"
_SHORTEST_SECRET = 6
_SECRET_WORD = (
    r"(?:secret|passw(?:or)?d|passphrase|token|credentials?|auth[_-]?string|connection[_-]?string"
    r"|(?:api|access|account|private|secret|signing|encryption|license)[_-]?key)"
)
_SECRET_NAME = re.compile(rf"(?i){_SECRET_WORD}(?![a-z])|_(?:key|pass|pwd|pat|auth|dsn)$")
_NOT_SECRET_NAME = re.compile(r"(?i)_(?:file|path|dir|url|enabled|timeout)$")
_VALUE = r"""(?!\[redacted])(?:\\?"[^"\n]{1,4096}"|'[^'\n]{1,4096}'|[^\s"',;&]+)"""

# Each keeps its first group and masks the rest. Every repeat is bounded or cannot backtrack.
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----)(?:[^-]|-(?!----)){0,16384}+",
        r"(://)[^\s/?#\"']{1,1024}(?=@)",
        r"(://)[^\s/:@\"']{1,128}:(?!\d{1,5}/)[^\s@\"']{1,256}(?=@)",
        r"(?i)((?:authorization|cookie)\\?[\"']?[ \t]{0,8}[:=][ \t]{0,8}b?\\?[\"']?)[^\n\"']+",
        r"(?i)(\bbearer )[\w.~+/=-]{8,}",
        r"(?i)([?&;](?:[\w-]{0,20}signature|sig|key|awsaccesskeyid|sharedaccesskey)=)[^\s&\"']+",
        rf"(?i)({_SECRET_WORD}(?:_id)?\\?[\"']?[ \t]{{0,8}}[:=][ \t]{{0,8}}){_VALUE}",
        rf"(_(?:KEY|PASS|PWD|PAT|AUTH|DSN)\\?[\"']?[ \t]{{0,8}}[:=][ \t]{{0,8}}){_VALUE}",
        r"""(["']key["']: ?)["'](?=[A-Za-z0-9/+]{12})[A-Za-z0-9/+=]+["']""",  # As in fsspec.
        rf"(?i)(--[\w-]{{0,30}}{_SECRET_WORD} +){_VALUE}",
        r"()\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}|(?:gh[pousr]|github_pat|hf|pn[ub])_\w{20,}"
        r"|(?:xox[abprs]|glpat|sk|pypi)-[\w-]{20,}|AIza[\w-]{35}|eyJ[\w-]{8,}[\w.-]{20,})",
        r"(hooks\.slack\.com/services/)[\w/]+",
    )
]

_remembered: set[str] = set()


def redact(text: str) -> str:
    """The text without credentials, tokens, keys, or any secret that this process holds."""
    for secret in sorted([*_remembered, *_secret_variables()], key=len, reverse=True):
        text = text.replace(secret, MASK)
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def redact_values(value: Any) -> Any:
    """`redact` for every text in nested dicts and lists."""
    if isinstance(value, dict):
        return {key: redact_values(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [redact_values(each) for each in value]
    return redact(value) if isinstance(value, str) else value


def remember(secret: str) -> None:
    """Remove this from all later text, however a URL or a repr spells it."""
    in_url = quote(secret, safe="", errors="replace")
    _remembered.update(filter(_is_telling, (secret, unquote(secret), in_url, repr(secret)[1:-1])))


def secrets_in(text: str) -> list[str]:
    """Those that their form gives away."""
    matches = (match for pattern in _PATTERNS for match in pattern.finditer(text))
    return [match[0].removeprefix(match[1]).strip("\"'") for match in matches]


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NOT_SECRET_NAME.search(name)


def _secret_variables() -> list[str]:
    return [
        value for name, value in os.environ.items() if _is_telling(value) and is_secret_name(name)
    ]


def _is_telling(secret: str) -> bool:
    """A shorter one would be found in every other word."""
    return len(secret) >= _SHORTEST_SECRET and secret not in MASK
