"""The arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

Images = Annotated[list[str], Argument(metavar="IMAGES...", help="Folders, archives or files, local or by URL.")]
StoreArgument = Annotated[str, Argument(metavar="STORE", help="What `run` was given as --out.")]
Out = Annotated[str, Option("--out", metavar="STORE", help="The folder or URL that holds all results.")]
ConfigOption = Annotated[
    str | None,
    Option(
        "--config",
        metavar="PRESET|FILE",
        help="photos (the default), neural, objects, objects-neural, fisher-2017(-tables), knn-2012, or a TOML file.",
    ),
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting. A list is a sweep. Repeatable.")
]
Labels = Annotated[
    str | None, Option(metavar="SCHEME|FILE", help="folder, prefix, name, blocks:N, cls, none, or a table of labels.")
]
LabelColumn = Annotated[str | None, Option(metavar="NAME", help="The label table's column of labels.")]
PathColumn = Annotated[str | None, Option(metavar="NAME", help="The label table's column of paths or ids.")]
GroupColumn = Annotated[
    str | None,
    Option(metavar="NAME", help="The label table's column of groups, such as patients, that no split may part."),
]
GroupPattern = Annotated[
    str | None, Option(metavar="REGEX", help="Its first capture in a path is a group that no split may part.")
]
UnknownRate = Annotated[
    float, Option(metavar="R", help="The share of known images that may be called unknown. 0 turns that off.")
]
Workers = Annotated[int | None, Option(metavar="N", help="Start N workers here. By default, one for each core.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Use a running Dask scheduler.")]
Cluster = Annotated[str | None, Option(metavar="FILE", help="Start the Slurm or Kubernetes cluster of a TOML file.")]
Run = Annotated[str | None, Option("--run", metavar="ID", help="Use this run and not the current one.")]
Json = Annotated[bool, Option("--json", help="Print JSON on stdout.")]
Plugins = Annotated[
    list[str] | None,
    Option(
        "--plugin",
        metavar="MODULE:NAME",
        help="Allow a plug-in that the model names: an extractor, an encoding or a search mode. Repeatable.",
    ),
]
Csv = Annotated[str | None, Option("--csv", metavar="FILE", help="Write the table to a file.")]
Html = Annotated[str | None, Option("--html", metavar="FILE", help="Write a self-contained page.")]
Mode = Annotated[
    str | None,
    Option(metavar="NAME", help="similar, class-colour, blend, object or the run's plug-in. By default, the run's."),
]
