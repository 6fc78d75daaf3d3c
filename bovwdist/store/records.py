"""Records: JSON objects that end with a checksum of all that comes before it, and may hold receipts."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

import xxhash

from bovwdist.errors import Damage
from bovwdist.store.outputs import Output

Record = dict[str, Any]
_BEFORE_CHECKSUM = b', "checksum": '


class DamagedRecord(Damage):
    def __init__(self, url: str, remedy: str = "`bovwdist verify STORE` says what can be done") -> None:
        super().__init__(url, remedy)
        self.url = url

    def __str__(self) -> str:
        return f"the store is damaged: {self.url} is missing, or is not what was written; {self.args[1]}"


def encode(record: Mapping[str, Any]) -> bytes:
    text = json.dumps(record, allow_nan=False, default=lambda output: {"receipt": output.to_json()})
    return _sealed(text.encode().removesuffix(b"}"))


def decode(root: str, name: str, data: bytes) -> Record:
    if data != _sealed(data.rpartition(_BEFORE_CHECKSUM)[0]):
        raise DamagedRecord(f"{root}/{name}")
    record = parse(root, name, data)
    del record["checksum"]
    return record


def parse(root: str, name: str, data: bytes) -> Any:
    """Parse a record without checking its checksum."""
    try:
        return json.loads(data, object_hook=partial(_revived, root))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedRecord(f"{root}/{name}") from error


def outputs_in(value: Any) -> list[Output]:
    """Return every receipt in a record, however deep."""
    if isinstance(value, dict | list):
        return [
            output for part in (value.values() if isinstance(value, dict) else value) for output in outputs_in(part)
        ]
    return [value] if isinstance(value, Output) else []


def _sealed(body: bytes) -> bytes:
    return b'%s%s"%s"}' % (body, _BEFORE_CHECKSUM, xxhash.xxh3_64_hexdigest(body).encode())


def _revived(root: str, saved: dict[str, Any]) -> Any:
    return Output.from_json(root, saved["receipt"]) if saved.keys() == {"receipt"} else saved
