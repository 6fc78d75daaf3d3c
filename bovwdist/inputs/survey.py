"""What is known of the images before any work starts: where they are, and their labels."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from bovwdist.errors import InputError
from bovwdist.inputs.contents import content_id
from bovwdist.inputs.labels.label_table import LabelTable
from bovwdist.inputs.labels.labelling import Labelling
from bovwdist.inputs.labels.schemes import is_scheme
from bovwdist.inputs.labels.table_columns import ColumnNames
from bovwdist.inputs.listing import Listing
from bovwdist.storage import faults, files
from bovwdist.store.summary import TableIdentity

_QUERY_LEFT_OUT = "?"  # ends a table's saved address if that had a query
Location = str | os.PathLike[str]


class LabelRequest(NamedTuple):
    """Where the user says that the labels are."""

    where: str | None = None  # a scheme, or the location of a table
    columns: ColumnNames = ColumnNames()

    @classmethod
    def of(cls, labels: Location | None, path_column: str | None, label_column: str | None) -> "LabelRequest":
        """From the options `--labels`, `--path-column` and `--label-column`."""
        return cls(os.fspath(labels) if labels else None, ColumnNames(path_column, label_column))

    def read(self) -> str | LabelTable:
        """The scheme's name, or else the table with its bytes."""
        text = self.where or "auto"
        if is_scheme(text):
            if any(self.columns):
                raise InputError("--label-column and --path-column are for a table; name it with --labels FILE")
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

    @property
    def request(self) -> LabelRequest:
        """The request for these labels, in the form that may be saved."""
        if not isinstance(self.scheme, LabelTable):
            return LabelRequest(self.scheme)
        table = self.scheme
        location = table.location + _QUERY_LEFT_OUT if table.had_query else table.location
        return LabelRequest(location, table.columns)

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
    """A label table's size and hash, by which it can be recognised later."""
    return {"bytes": len(label_table), "id": content_id(label_table).hex()}
