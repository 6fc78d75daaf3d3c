"""The one rule for what a storage error means, and whether to try again.

Every client has exceptions of its own, and fsspec's back ends turn some into Python's at a loss: over HTTP, any error
can become `FileNotFoundError`. So the rule reads the HTTP status and the classes along the chain of causes. It knows
classes by name, since their packages are optional.
"""

import contextlib
import enum
import errno
import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from http import HTTPStatus
from typing import TypeVar

from bovwdist.errors import BovwError, InputError, StorageError

logger = logging.getLogger(__name__)

Value = TypeVar("Value")
OUTAGE_SECONDS = float(os.environ.get("BOVWDIST_OUTAGE_SECONDS", 300))
_QUICK_TRIES = 3
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10
_waits_out_outages = ContextVar("waits_out_outages", default=True)


class Fault(enum.Enum):
    """What a storage error means."""

    ANSWER = "the storage works, and says that the path is missing, taken or unfit"
    DENIED = "the credentials or permissions do not allow it"
    MISTAKE = "the call can never work"
    EXPIRED = "the credentials have run out"
    FULL = "no space is left"
    OUTAGE = "the storage is away, or overloaded"
    UNKNOWN = "anything else"


class Denied(BovwError, PermissionError):
    """Access was refused. Before any work that is the call's fault, and later the world's."""


_BY_CLASS = {
    name: fault
    for fault, names in {
        Fault.MISTAKE: (
            *("ProfileNotFound", "ConfigNotFound", "ConfigParseError", "PartialCredentialsError"),  # botocore
            *("ParamValidationError", "InvalidRegionError", "NoRegionError"),
            *("InvalidURL", "ClientConnectorCertificateError", "SSLCertVerificationError"),  # aiohttp, ssl
        ),
        Fault.DENIED: ("NoCredentialsError", "DefaultCredentialsError", "AuthenticationException"),
        Fault.EXPIRED: ("SSOError", "TokenRetrievalError", "CredentialRetrievalError", "RefreshError"),
        Fault.OUTAGE: (
            *("ConnectionError", "TimeoutError"),  # Python's own, and their namesakes in botocore and requests
            *("HTTPClientError", "IncompleteRead", "IncompleteReadError", "ResponseParserError"),  # botocore
            *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
            *("Timeout", "TransportError", "ChecksumError"),  # requests, google-auth, gcsfs
        ),
    }.items()
    for name in names
}
_BY_S3_CODE = {
    **dict.fromkeys(("ExpiredToken", "TokenRefreshRequired", "RequestTimeTooSkewed"), Fault.EXPIRED),
    **dict.fromkeys(("InvalidBucketName", "InvalidURI", "KeyTooLongError", "PermanentRedirect"), Fault.MISTAKE),
    **dict.fromkeys(("InvalidToken", "AuthorizationHeaderMalformed"), Fault.DENIED),
    **dict.fromkeys(("RequestTimeout", "ConditionalRequestConflict"), Fault.OUTAGE),
}
_BY_STATUS = {
    **dict.fromkeys((401, 403), Fault.DENIED),
    **dict.fromkeys((404, 410, 412), Fault.ANSWER),
    **dict.fromkeys((408, 429, 500, *range(502, 600)), Fault.OUTAGE),
}
_BY_ERRNO = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), Fault.FULL),
    **dict.fromkeys((errno.ELOOP, errno.ENAMETOOLONG, errno.EROFS), Fault.ANSWER),
    # A network file system whose server is away.
    **dict.fromkeys((errno.ESTALE, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EBUSY), Fault.OUTAGE),
}
# gcsfs and ftplib keep nothing of these answers but their words.
_BY_OPENING_WORDS = {
    **dict.fromkeys(("Forbidden:", "530 "), Fault.DENIED),
    **dict.fromkeys(("Bad Request:", "Invalid bucket name"), Fault.MISTAKE),
}


def classify(error: BaseException) -> Fault:
    """Decide what an error means: by the server's answer if there is one, and else by its class or its message."""
    for cause in _causes(error):
        if fault := _BY_S3_CODE.get(_s3_code(cause)) or _BY_STATUS.get(http_status(cause)):
            return fault
    for cause in reversed(_causes(error)):  # a refused certificate is wrapped as a failure to connect
        for error_class in type(cause).__mro__:
            if error_class.__name__ in _BY_CLASS:
                return _BY_CLASS[error_class.__name__]
    if isinstance(error, PermissionError):
        return Fault.DENIED
    if isinstance(error, FileNotFoundError | FileExistsError | IsADirectoryError | NotADirectoryError):
        return Fault.ANSWER
    if isinstance(error, OSError) and error.errno in _BY_ERRNO:
        return _BY_ERRNO[error.errno]
    for words, fault in _BY_OPENING_WORDS.items():
        if str(error).startswith(words):
            return fault
    return Fault.UNKNOWN


def _causes(error: BaseException) -> list[BaseException]:
    """Return the error, then what caused it, and so on."""
    chain = [error]
    while cause := chain[-1].__cause__:
        chain.append(cause)
    return chain


def _s3_code(error: BaseException) -> str:
    match getattr(error, "response", None):
        case {"Error": {"Code": str(code)}}:
            return code
    return ""


def http_status(error: BaseException) -> int:
    """Return the HTTP status behind an error, or 0 if the error is not a server's answer."""
    for cause in _causes(error):
        match getattr(cause, "response", None):
            case {"ResponseMetadata": {"HTTPStatusCode": int(status)}}:
                return status
        for attribute in ("status", "code", "status_code"):  # aiohttp, gcsfs, Azure
            if isinstance(value := getattr(cause, attribute, None), int):
                return value
    return 0


def retry(url: str, action: Callable[[], Value]) -> Value:
    """Call `action` until it succeeds, or until its error is not worth another try.

    An outage is waited out for `OUTAGE_SECONDS`, with growing pauses. Any other error that may pass gets a few quick
    tries. The last error is raised as `explained` has it.
    """
    budget = _RetryBudget(url)
    pause = _FIRST_PAUSE_SECONDS
    while True:
        try:
            return action()
        except (BovwError, MemoryError):
            raise
        except Exception as error:
            if not budget.allows_retry(classify(error)):
                with explained(url):
                    raise
            logger.info("Trying %s again in %.1f s: %s", redacted(url, url), pause, redacted(describe(error), url))
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


class _RetryBudget:
    """What is left of one request's time for an outage, and of its quick tries. Neither uses up the other."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._outage_start: float | None = None
        self._other_failures = 0

    def allows_retry(self, fault: Fault) -> bool:
        if fault is Fault.OUTAGE:
            now = time.monotonic()
            if self._outage_start is None:  # the first try may itself have been long, or the process paused
                self._outage_start = now
            return _waits_out_outages.get() and now - self._outage_start < OUTAGE_SECONDS
        self._other_failures += 1
        if self._other_failures >= _QUICK_TRIES:
            return False
        if fault is Fault.DENIED:
            return "://" in self._url  # a server may be renewing its keys
        return fault in (Fault.EXPIRED, Fault.UNKNOWN)


def redacted(text: str, url: str) -> str:
    """Return a text about `url` without the query of any web address, since a query may be a signature or a token."""
    if not url.startswith(("http://", "https://")):
        return text
    query = url.partition("?")[2]
    if query:
        text = text.replace(f"?{query}", "")
    return re.sub(r"\?\S+", "", text)  # a client may quote it in another form, or name where it was redirected


@contextlib.contextmanager
def explained(url: str) -> Iterator[None]:
    """Turn a storage error into an `InputError` if the call is at fault, or a `StorageError` if the storage is.

    Only an answer or a denial stays an `OSError`, for the caller to judge.
    """
    try:
        yield
    except (BovwError, MemoryError):
        raise
    except Exception as error:
        cause = redacted(describe(error), url)
        url = redacted(url, url)
        match classify(error):
            case Fault.ANSWER if http_status(error) == HTTPStatus.PRECONDITION_FAILED:
                raise FileExistsError(errno.EEXIST, cause, url) from error
            case Fault.ANSWER:
                raise
            case Fault.DENIED:
                if type(error).__name__ == "NoCredentialsError":
                    cause += "; for a public bucket, set FSSPEC_S3_ANON=true"
                raise Denied(errno.EACCES, cause, url) from error
            case Fault.MISTAKE:
                raise InputError(f"cannot reach {url}: {cause}") from error
            case Fault.EXPIRED:
                problem = f"the credentials for {url} are no longer valid ({cause}). Renew them, and"
            case Fault.FULL:
                problem = f"no space is left for {url}; free some, and"
            case Fault.OUTAGE:
                problem = f"the storage of {url} does not answer ({cause}). Once it does,"
            case Fault.UNKNOWN:
                problem = f"the storage of {url} failed ({cause}). Once it is mended,"
        raise StorageError(f"{problem} the same command resumes") from error


def describe(error: BaseException) -> str:
    """Return an error's cause on one line. It leaves out the path, so that equal causes can be counted together."""
    status = http_status(error)
    if status in list(HTTPStatus):
        s3_codes = [code for code in map(_s3_code, _causes(error)) if code]
        has_name = s3_codes and s3_codes[0][0].isalpha()  # the code of an answer with no body is only its status
        return f"HTTP {status} {s3_codes[0] if has_name else HTTPStatus(status).phrase}"
    if isinstance(error, FileNotFoundError):
        return describe(error.__cause__) if error.__cause__ else "no such file"
    message = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(message.split())


@contextlib.contextmanager
def as_mistake(failure: str) -> Iterator[None]:
    """Raise an `OSError` as an `InputError`: before any work, a missing or forbidden path is the call's fault."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{failure}: {describe(error)}") from error


@contextlib.contextmanager
def impatiently() -> Iterator[None]:
    """Do not wait out outages in this block. For optional answers that someone is waiting for."""
    token = _waits_out_outages.set(False)
    try:
        yield
    finally:
        _waits_out_outages.reset(token)
