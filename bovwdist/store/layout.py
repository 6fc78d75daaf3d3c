"""The names of the files that a store writes. Any other file in its folder is someone else's, and is left alone."""

import re

MARKER = "bovwdist.json"
HEAD = "manifest.json"  # the receipt of the newest manifest
CURRENT = "current"
INFLATED = "archives"  # compressed tars, which cannot be read out of order, as plain ones
HEARTBEAT, RESULT, MODEL, CATALOGUE = "progress.json", "result.json", "model.json", "catalogue.json"
DUPLICATES, AUDIT = "duplicates.json", "audit.json"
EXPORTED = "exported.json"  # in format 1 only

RUN_ID = r"[0-9]{8}-[0-9]{6}-[0-9]{3}-[0-9a-f]{4}"
STAGE, KEY, ATTEMPT = r"[a-z]+", r"[0-9a-f]{32}", r"[0-9a-f]{8}"
TURN = r"[0-9]{10}\.json"
USES = r"(run|duplicates|audit|export|(neighbors|pairs)-[a-z0-9]+-[01]-[0-9]+)\.json"
# The archive's stamp is a 64-bit hash, which is too long to be a date.
_INFLATED_TAR = rf"{INFLATED}/([0-9]{{15,20}}|{RUN_ID})-[0-9a-f]{{8}}\.tar"


def _either(*names: str) -> str:
    return f"({'|'.join(map(re.escape, names))})"


_OWN_FILES = (
    _either(MARKER, HEAD, EXPORTED),
    rf"{CURRENT}/{TURN}",
    rf"runs/{RUN_ID}/({_either(HEARTBEAT, RESULT, MODEL, CATALOGUE, DUPLICATES, AUDIT)}|uses/{USES})",
    rf"receipts/{STAGE}/{KEY}\.json",
    rf"data/{STAGE}/{KEY}-{ATTEMPT}/(zarr\.json|\w+/(zarr\.json|c(\.[0-9]+)+))",
    _INFLATED_TAR,
)
_OWN_FILE_OR_DRAFT = re.compile(rf"({'|'.join(_OWN_FILES)})(\.[0-9a-f]{{8}}\.part)?")
DEEPEST = 5  # parts in the longest of these names


def is_own(name: str) -> bool:
    """Whether a name, relative to the store, is that of a file which a store writes."""
    return _OWN_FILE_OR_DRAFT.fullmatch(name) is not None


def is_reserved(name: str) -> bool:
    """Whether a file of this name would stand in the way of one of the store's own."""
    return is_own(name) or re.fullmatch(rf"{CURRENT}|{INFLATED}|runs|(data|receipts)(/{STAGE})?", name) is not None


def is_inflated(url: str) -> bool:
    return re.search(rf"(^|/){_INFLATED_TAR}$", url) is not None


def is_run_id(text: str) -> bool:
    return re.fullmatch(RUN_ID, text) is not None
