"""Fetching a network's files, which are data only: its weights as safetensors, and two JSON configs."""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from bovwdist.errors import InputError

WEIGHTS, CONFIG, PREPROCESSING = FILES = ("model.safetensors", "config.json", "preprocessor_config.json")
DEFAULT_MODEL = "facebook/dinov2-small"
_KNOWN_DIGESTS = {DEFAULT_MODEL: "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"}


def digest_of(files: Mapping[str, bytes]) -> str:
    """Return the SHA-256 of the weights, which the hub shows beside their file."""
    return hashlib.sha256(files[WEIGHTS]).hexdigest()


def fetch(model: str, digest: str) -> dict[str, bytes]:
    """Read a model's files from a folder, or else from the hub through its cache.

    Without a `digest`, only known models are checked.
    """
    folder = Path(model).expanduser()
    if not folder.is_dir():
        folder = _download(model)
    try:
        files = {name: (folder / name).read_bytes() for name in FILES}
        needs_own_code = "auto_map" in json.loads(files[CONFIG])
    except OSError as error:
        name = Path(error.filename).name
        raise InputError(
            f"cannot read {name} of the model {model}: {error.strerror}. It needs {', '.join(FILES)}"
        ) from None
    except ValueError as error:
        raise InputError(f"the {CONFIG} of the model {model} is not JSON: {error}") from None
    if needs_own_code:
        raise InputError(f"the model {model} needs code from its repository, and none is ever run")
    expected = digest or _KNOWN_DIGESTS.get(model)
    if expected and (found := digest_of(files)) != expected:
        raise InputError(
            f"the weights in {folder} do not match their digest: their SHA-256 is {found}, and not {expected}. "
            "Fetch them again; or if these are meant, set features.digest to theirs"
        )
    return files


def _download(model: str) -> Path:
    from huggingface_hub import snapshot_download

    if model.startswith((".", "/", "~")):
        raise InputError(f"the model {model} is no folder")
    with contextlib.suppress(Exception):  # a model that the cache holds needs no network
        cached = Path(snapshot_download(model, allow_patterns=list(FILES), local_files_only=True))
        if all((cached / name).is_file() for name in FILES):
            return cached
    try:
        return Path(snapshot_download(model, allow_patterns=list(FILES)))
    except Exception as error:  # the hub's own errors, and those of whichever HTTP client it has
        cause = " ".join(str(error).split())
        raise InputError(
            f"cannot fetch the model {model}: {cause}. Without a network, set features.model to a folder that holds it"
        ) from None
