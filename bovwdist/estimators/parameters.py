"""An estimator's parameters are checked as a config's settings are."""

from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from bovwdist.errors import InputError
from bovwdist.settings import first_problem

Settings = TypeVar("Settings", bound=BaseModel)


def checked(settings: type[Settings], **values: Any) -> Settings:
    """Validate an estimator's parameters as settings.

    NumPy's numbers, which a parameter grid may hold, become Python's.
    """
    plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in values.items()}
    try:
        return settings(**plain)
    except ValidationError as error:
        key, fault = first_problem(error)
        raise InputError(f"{key[0]} {fault}") from None
