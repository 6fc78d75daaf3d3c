"""Kinds: the interchangeable ways to do a step, such as the extractors, and how each is found by its name."""

import pkgutil
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from importlib.metadata import entry_points
from typing import Any, Generic, TypeVar

from pydantic import ConfigDict

from bovwdist.errors import InputError
from bovwdist.settings import Table

# The plug-ins that may be imported, beside those that are installed. `None` allows any, as in a user's own config.
Allowed = Collection[str] | None


class Kind(Table):
    """One way to do a step. Its fields are its settings, and they are also the form in which it is saved."""

    kind: str  # the name by which its registry finds it

    def require_usable(self) -> None:
        """Raise `InputError` now if this could not do its work later."""

    @classmethod
    def takes(cls, setting: str) -> bool:
        return setting in cls.model_fields

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


class _NotImported(Kind):
    """Stands in for a plug-in that is not allowed. A store may come from anyone, so its word alone imports nothing."""

    model_config = ConfigDict(extra="allow")

    def require_usable(self) -> None:
        raise InputError(
            f"this model uses {self.kind!r}, which is not an installed plug-in. If you trust that "
            f"code, allow it with --plugin, or with plugins=[{self.kind!r}] in Python"
        )

    @classmethod
    def takes(cls, setting: str) -> bool:
        return True


K = TypeVar("K", bound=Kind)


class Registry(Generic[K]):
    """Finds a class among the built-in ones, among an entry point group's, or as `module:attribute`."""

    def __init__(
        self, key: str, group: str, base: type[K], built_in: Sequence[type[K]], for_functions: type[K] | None = None
    ) -> None:
        """Register the built-in kinds.

        `key` is the config's key that names a kind. `for_functions` wraps a plug-in that is not a subclass.
        """
        self.key, self._group, self._base, self._for_functions = key, group, base, for_functions
        self.built_in = {kind.model_fields["kind"].default: kind for kind in built_in}

    def class_of(self, name: str, allowed: Allowed = None) -> type[K]:
        if not isinstance(name, str):
            raise self._unknown(name)
        if name in self.built_in:
            return self.built_in[name]
        if allowed is not None and name not in {*allowed, *entry_points(group=self._group).names}:
            return self._not_imported
        plugin = self.load(name)
        if isinstance(plugin, type) and issubclass(plugin, self._base):
            return plugin
        if self._for_functions is None:
            raise InputError(f"{self.key} names {name!r}, which is not a subclass of {self._base.__name__}")
        return self._for_functions

    def build(self, name: str, table: Mapping[str, Any], allowed: Allowed = None) -> K:
        """Build a kind from those of the table's settings that it takes. The others may be meant for other kinds."""
        kind = self.class_of(name, allowed)
        return kind.model_validate({key: value for key, value in table.items() if kind.takes(key)} | {"kind": name})

    def load(self, name: str) -> Any:
        """Import a plug-in."""
        installed = entry_points(group=self._group)
        if name not in installed.names and ":" not in name:
            raise self._unknown(name)
        try:
            return installed[name].load() if name in installed.names else pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"cannot load the plug-in {name!r}: {error}") from error

    def _unknown(self, name: object) -> InputError:
        known = ", ".join([*self.built_in, *sorted(entry_points(group=self._group).names)])
        return InputError(f"{self.key} cannot be {name!r}. Use one of {known}, or a plug-in as module:attribute.")

    @cached_property
    def _not_imported(self) -> type[K]:
        return type("NotImported", (_NotImported, self._base), {"model_config": _NotImported.model_config})
