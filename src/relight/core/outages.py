"""Tell a store that is away or throttling from a missing or damaged file, and wait for it."""

import logging
import os
import ssl
from collections.abc import Callable, Iterator
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential, wait_random

from relight.core.credentials import without_credentials
from relight.core.errors import OutageError

T = TypeVar("T")

PATIENCE_VARIABLE = "RELIGHT_OUTAGE_SECONDS"
PATIENCE_SECONDS = 180.0
"""With its last try, this stays under the watchdog's deadline for remote files."""
FIRST_CONTACT_SECONDS = 5.0
"""An address that has never answered is more likely mistyped than down."""

UNREACHABLE, SILENT, CUT_OFF = "cannot be reached", "does not answer", "drops the connection"
THROTTLING = "is throttling requests"
_THROTTLING_CODES = {"SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded"}
_FAILING_STATUSES = {408, 500, 502, 503, 504}
# By name, since aiohttp, botocore and requests are each installed only with their file system.
_SYMPTOMS = {
    "EndpointConnectionError": UNREACHABLE,
    "ClientConnectorError": UNREACHABLE,
    "ConnectTimeoutError": UNREACHABLE,
    "ConnectionRefusedError": UNREACHABLE,
    "gaierror": UNREACHABLE,
    "TimeoutError": SILENT,
    "ReadTimeoutError": SILENT,
    "Timeout": SILENT,
    "ConnectionError": CUT_OFF,
    "ClientConnectionError": CUT_OFF,
    "ClientPayloadError": CUT_OFF,
    "HTTPClientError": CUT_OFF,
    "IncompleteRead": CUT_OFF,
    "IncompleteReadError": CUT_OFF,
    "ChunkedEncodingError": CUT_OFF,
}

waits = logging.getLogger("relight.waits")
"""Gets a record at every pause. An attempt listens, so that waiting is not taken for a stall."""
waits.setLevel(logging.INFO)
waits.propagate = False


def outage(error: BaseException) -> str | None:
    """What ails the store, such as "answers HTTP 503"; None if waiting would not help."""
    causes = list(_causes(error))
    if any(isinstance(each, ssl.SSLCertVerificationError) for each in causes):
        return None
    for each in causes:
        status, code = _answer(each)
        if status == 429 or code in _THROTTLING_CODES:
            return THROTTLING
        if status in _FAILING_STATUSES:
            return f"answers HTTP {status}"
        for kind in type(each).__mro__:
            if kind.__name__ in _SYMPTOMS:
                return _SYMPTOMS[kind.__name__]
    return None


def wait_out(
    call: Callable[[], T], url: str, *, first_contact: bool = False, once: bool = False
) -> T:
    """Repeat a call on `url` while its store is out. Raises OutageError when patience ends."""
    if "://" not in url:
        return call()
    shown = without_credentials(url)
    store = "/".join(shown.split("/")[:3])
    patience = float(os.environ.get(PATIENCE_VARIABLE) or PATIENCE_SECONDS)

    def symptom(state: RetryCallState) -> str | None:
        return outage(_failure(state))

    def spent(state: RetryCallState) -> bool:
        doubtful = first_contact and symptom(state) == UNREACHABLE
        limit = min(patience, FIRST_CONTACT_SECONDS) if doubtful else patience
        return once or (state.seconds_since_start or 0) >= limit

    def announce(state: RetryCallState) -> None:
        waits.info("Waiting for the store of %s, which %s.", store, symptom(state))

    def give_up(state: RetryCallState) -> T:
        waited = "" if once else f", even after {state.seconds_since_start:.0f} s"
        raise OutageError(
            f"The store of {shown} {symptom(state)}{waited}. Check its address, or run the same "
            "command once the outage is over: it resumes."
        ) from _failure(state)

    return Retrying(
        retry=retry_if_exception(lambda e: not isinstance(e, OutageError) and bool(outage(e))),
        wait=wait_exponential(0.25, max=min(8, patience / 4)) + wait_random(0, 0.25),
        stop=spent,
        before_sleep=announce,
        retry_error_callback=give_up,
    )(call)


def _failure(state: RetryCallState) -> BaseException:
    error = state.outcome.exception() if state.outcome else None
    assert error, "only failed calls are tried again"
    return error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """fsspec reports an HTTP 503 as FileNotFoundError, with the truth as its cause."""
    while error:
        yield error
        error = error.__cause__


def _answer(error: BaseException) -> tuple[object, object]:
    """The HTTP status and the store's own code, as botocore, aiohttp and gcsfs carry them."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        code = response.get("Error", {}).get("Code")
        return 408 if code == "RequestTimeout" else status, code
    statuses = (getattr(error, name, None) for name in ("status", "status_code", "code"))
    return next((each for each in statuses if isinstance(each, int)), None), None
