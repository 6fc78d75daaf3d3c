"""Reading a config or a cluster file."""

import tomllib
from typing import Any

from bovwdist.errors import InputError
from bovwdist.storage import faults, files


def read_toml(location: str) -> dict[str, Any]:
    """Parse a TOML file at a path or a URL. One that is missing or invalid is an `InputError`."""
    with faults.as_mistake(f"cannot read {location}"):
        data = files.read(files.absolute(location))
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{location} is not UTF-8 text; save it again as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{location} is not valid TOML: {error}") from error
