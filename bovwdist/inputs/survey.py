"""What is known of the images before any work starts: where they are, and their labels."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from bovwdist.errors import InputError
from bovwdist.inputs.contents import content_id
from bovwdist.inputs.labels.groups import compile_pattern
from bovwdist.inputs.labels.label_table import LabelTable
from bovwdist.inputs.labels.labelling import Labelling
from bovwdist.inputs.labels.schemes import is_scheme
from bovwdist.inputs.labels.table_columns import NO_GROUP_COLUMN, ColumnNames
from bovwdist.inputs.listing import Listing
from bovwdist.storage import faults, files
from bovwdist.store.summary import TableIdentity

_QUERY_LEFT_OUT = "?"  # ends a table's saved address if that had a query
Location = str | os.PathLike[str]


class LabelRequest(NamedTuple):
    """The user's word on where the labels and the groups are."""

    where: str | None = None  # a scheme, or the location of a table
    columns: ColumnNames = ColumnNames()
    group_pattern: str | None = None

    @classmethod
    def of(
        cls,
        labels: Location | None,
        path_column: str | None = None,
        label_column: str | None = None,
        group_column: str | None = None,
        group_pattern: str | None = None,
    ) -> "LabelRequest":
        """Make a request from the options of these names."""
        if group_pattern:
            compile_pattern(group_pattern)
        columns = ColumnNames(path_column, label_column, group_column)
        return cls(os.fspath(labels) if labels else None, columns, group_pattern)

    def read(self) -> str | LabelTable:
        """Return the scheme's name, or else the table with its bytes."""
        text = self.where or "auto"
        if is_scheme(text):
            if self.columns.path or self.columns.label:
                raise InputError("--label-column and --path-column are for a table; name it with --labels FILE")
            if self.columns.group not in (None, NO_GROUP_COLUMN):
                raise InputError("--group-column is for a table; name it with --labels FILE, or give --group-pattern")
            return text
        url = files.absolute(text)
        location = files.without_query(url)
        if url == location + _QUERY_LEFT_OUT:
            raise InputError(f"the query of {location} was not saved, as it may be a secret; give --labels again")
        choices = "folder, prefix, name, blocks:N, cls, none or a table"
        with faults.as_mistake(f"--labels takes {choices}, and {files.without_query(text)} is none of these"):
            return LabelTable(location, files.read(url), self.columns, had_query=url != location)


@dataclass(frozen=True)
class Survey:
    """The files of a run's sources, and their labels."""

    sources: list[str]
    scheme: str | LabelTable  # as asked for
    listing: Listing
    labelling: Labelling
    group_pattern: str | None = None

    @property
    def request(self) -> LabelRequest:
        """The request for these labels, in the form that may be saved."""
        if not isinstance(self.scheme, LabelTable):
            return LabelRequest(self.scheme, group_pattern=self.group_pattern)
        table = self.scheme
        location = table.location + _QUERY_LEFT_OUT if table.had_query else table.location
        return LabelRequest(location, table.columns, self.group_pattern)

    @property
    def class_count(self) -> int:
        """How many distinct labels there are."""
        return len(set(self.labelling.labels) - {""})

    @property
    def empty_sources(self) -> list[str]:
        """The sources that lead to no image, not even one that another source has listed already."""
        empty = [root for root, found in self.listing.images.items() if not found]
        return [root for root in empty if not any(file.path.startswith(f"{root}/") for file in self.listing.files)]


def identity_of(label_table: bytes) -> TableIdentity:
    """Return a label table's size and hash, by which it can be recognised later."""
    return {"bytes": len(label_table), "id": content_id(label_table).hex()}
