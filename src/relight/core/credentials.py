"""Credentials in URLs and in options: finding them, holding them, and leaving them out."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any
from urllib.parse import parse_qsl

from pydantic import AfterValidator, PlainSerializer, SecretStr

from relight.core.redact import is_secret_name, remember, secrets_in

_LINK = re.compile(r"(::(?=\w+://))")
# A name without a password is no secret, and may be Azure's container. HTTP sends it as a token.
_LOGIN = re.compile(
    r"^(https?://(?=[^/]*@)|[\w+]+://(?=[^/@]*:))"
    r"(?:[^/]*|[^/:@\[]+:(?!\d{1,5}/)[^@\s]*)@"
)
# Elsewhere than in HTTP, a lone question mark is a wildcard.
_QUERY = re.compile(r"^(https?://[^?]*|[\w+]+://.*?(?=\?[\w.%-]+=))\?(.*)", re.DOTALL)
_SECRET_OPTION = re.compile(r"(?i)^(?:key|pass|pwd|auth|sig|sas|headers)$|authorization|cookie")
_LONGEST_PLAIN_VALUE = 23


def without_credentials(url: str) -> str:
    """A URL, or a chain of them, without its login and its query. Other text stays as it is."""
    return "".join(_QUERY.sub(r"\1", _LOGIN.sub(r"\1", link)) for link in _LINK.split(url))


def with_credentials_of(source: str, url: str) -> str:
    """`url` with what `without_credentials` takes from `source`. No other server gets them."""
    if url == without_credentials(source):
        return source
    if login := _LOGIN.match(source):
        host = source[login.end() :].partition("/")[0]
        if url.startswith(f"{login[1]}{host}/"):
            return login[0] + url.removeprefix(login[1])
    return url


def note_credentials(url: str) -> str:
    """Have `redact` remove this URL's secrets wherever they appear. Returns the URL."""
    for link in _LINK.split(url):
        if login := _LOGIN.match(link):
            user, _, password = login[0][len(login[1]) : -1].partition(":")
            remember(password or user)
        if query := _QUERY.match(link):
            remember(query[2])
            for name, value in parse_qsl(query[2].replace("+", "%2B")):
                if _names_a_secret(name) or len(value) > _LONGEST_PLAIN_VALUE:
                    remember(value)
    return url


def concealed(options: Any) -> Any:
    """With each credential, known by its name or its form, as a SecretStr."""

    def conceal(value: Any, names: tuple[str, ...]) -> Any:
        if not isinstance(value, str):
            return value
        found = [value] if any(map(_names_a_secret, names)) else secrets_in(value)
        for secret in found:
            remember(secret)
        return SecretStr(note_credentials(value)) if found else value

    return map_values(conceal, options)


def revealed(options: Any) -> Any:
    """Options as a library needs them. Its errors may quote them, so `redact` learns them too."""

    def reveal(value: Any, _: object) -> Any:
        return value.get_secret_value() if isinstance(value, SecretStr) else value

    concealed(plain := map_values(reveal, options))
    return plain


def map_values(
    change: Callable[[Any, tuple[str, ...]], Any], value: Any, names: tuple[str, ...] = ()
) -> Any:
    """A copy of nested tables and lists. `change` gets each value and the keys that lead to it."""
    if isinstance(value, Mapping):
        return {key: map_values(change, each, (*names, str(key))) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_values(change, each, names) for each in value)
    return change(value, names)


def _names_a_secret(name: str) -> bool:
    return is_secret_name(name) or bool(_SECRET_OPTION.search(name))


Url = Annotated[
    str, AfterValidator(note_credentials), PlainSerializer(without_credentials, when_used="json")
]
"""A path or URL. Its JSON, which is what Prefect stores, has no credentials."""
Options = Annotated[dict[str, Any], AfterValidator(concealed)]
"""Arguments for another library. Pass them on as `revealed` gives them."""
