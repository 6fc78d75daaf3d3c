"""The one rule for what a storage error means, and whether to try again.

Every client has exceptions of its own, and fsspec's back ends turn some into Python's at a loss: over HTTP, any error
can become `FileNotFoundError`. So the rule reads the HTTP status and the classes along the chain of causes. It knows
classes by name, since their packages are optional.
"""

import contextlib
import enum
import errno
import os
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from http import HTTPStatus
from typing import TypeVar

from bovwdist.errors import BovwError, InputError, StorageError

Value = TypeVar("Value")
OUTAGE_SECONDS = float(os.environ.get("BOVWDIST_OUTAGE_SECONDS", 300))
_QUICK_TRIES = 3
_waits_out_outages = ContextVar("waits_out_outages", default=True)


class Fault(enum.Enum):
    ANSWER = "the storage works, and says that the path is missing, taken or unfit"
    DENIED = "the credentials or permissions do not allow it"
    MISTAKE = "the call can never work"
    EXPIRED = "the credentials have run out"
    FULL = "no space is left"
    OUTAGE = "the storage is away, or overloaded"
    UNKNOWN = "anything else"


class Denied(BovwError, PermissionError):
    """Whose fault this is depends on when it comes: before any work it is the call's, and later the world's."""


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
    for cause in _causes(error):
        if fault := _BY_S3_CODE.get(_s3_code(cause)) or _BY_STATUS.get(http_status(cause)):
            return fault
    for cause in reversed(_causes(error)):  # a refused certificate is wrapped as a failure to connect
        for kind in type(cause).__mro__:
            if kind.__name__ in _BY_CLASS:
                return _BY_CLASS[kind.__name__]
    if isinstance(error, PermissionError):
        return Fault.DENIED
    if isinstance(error, FileNotFoundError | FileExistsError | IsADirectoryError | NotADirectoryError):
        return Fault.ANSWER
    if isinstance(error, OSError) and error.errno in _BY_ERRNO:
        return _BY_ERRNO[error.errno]
    return next((fault for words, fault in _BY_OPENING_WORDS.items() if str(error).startswith(words)), Fault.UNKNOWN)


def _causes(error: BaseException) -> list[BaseException]:
    return [error, *(_causes(error.__cause__) if error.__cause__ else [])]


def _s3_code(error: BaseException) -> str:
    match getattr(error, "response", None):
        case {"Error": {"Code": str(code)}}:
            return code
    return ""


def http_status(error: BaseException) -> int:
    """0 if the error is not a server's answer."""
    for cause in _causes(error):
        match getattr(cause, "response", None):
            case {"ResponseMetadata": {"HTTPStatusCode": int(status)}}:
                return status
        for attribute in ("status", "code", "status_code"):  # aiohttp, gcsfs, Azure
            if isinstance(value := getattr(cause, attribute, None), int):
                return value
    return 0


def retry(url: str, action: Callable[[], Value]) -> Value:
    """Wait out an outage with growing pauses, and give any other passing error a few quick tries."""
    deadline = time.monotonic() + OUTAGE_SECONDS * _waits_out_outages.get()
    tries = 0
    while True:
        tries += 1
        try:
            return action()
        except (BovwError, MemoryError):
            raise
        except Exception as error:
            fault = classify(error)
            if fault is Fault.OUTAGE:
                may_pass = time.monotonic() < deadline
            elif fault is Fault.DENIED:
                may_pass = tries < _QUICK_TRIES and "://" in url  # a server may be renewing its keys
            else:
                may_pass = tries < _QUICK_TRIES and fault in (Fault.EXPIRED, Fault.UNKNOWN)
            if not may_pass:
                with explained(url):
                    raise
        time.sleep(min(0.05 * 2**tries, 10))


@contextlib.contextmanager
def explained(url: str) -> Iterator[None]:
    """Give a storage error to its owner. Only an answer or a denial stays an `OSError`, for the caller to judge."""
    try:
        yield
    except (BovwError, MemoryError):
        raise
    except Exception as error:
        cause = describe(error)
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
    """On one line, and without the path, so that equal causes can be counted together."""
    if status := next((known for known in HTTPStatus if known == http_status(error)), None):
        code = next(filter(None, map(_s3_code, _causes(error))), "")
        return f"HTTP {status.value} {code if code[:1].isalpha() else status.phrase}"
    if isinstance(error, FileNotFoundError):
        return describe(error.__cause__) if error.__cause__ else "no such file"
    return " ".join((getattr(error, "strerror", None) or str(error) or type(error).__name__).split())


@contextlib.contextmanager
def as_mistake(failure: str) -> Iterator[None]:
    """Before any work, a place that is missing or forbidden is the call's fault."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{failure}: {describe(error)}") from error


@contextlib.contextmanager
def impatiently() -> Iterator[None]:
    """For answers that someone is waiting for, and that can do without: an outage is not waited out."""
    token = _waits_out_outages.set(False)
    try:
        yield
    finally:
        _waits_out_outages.reset(token)
