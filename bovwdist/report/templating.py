"""The Jinja environment that the report and the dashboard share."""

import io
import os
import shlex
from datetime import UTC, datetime
from functools import cache

import jinja2
from markupsafe import Markup

from bovwdist import text
from bovwdist.artifacts.headline import as_given, headline, saved_row
from bovwdist.report import papers, tables
from bovwdist.report.pictures import data_url


@cache
def templates(*packages: str) -> jinja2.Environment:
    """Return an environment that finds the templates of these packages, and then the report's."""
    loaders = [jinja2.PackageLoader(package) for package in (*packages, "bovwdist.report")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.filters |= {
        "about": text.about,
        "dirname": os.path.dirname,
        "distinctly_short": text.distinctly_short,
        "shell": shlex.quote,
        "basename": os.path.basename,
        "byte_size": text.byte_size,
        "counted": text.counted,
        "csv": _csv_url,
        "data_url": data_url,
        "duration": text.duration,
        "moment": _moment,
        "number": "{:,}".format,
        "per_second": text.per_second,
        "percent": text.percent,
    }
    environment.globals |= {
        "tables": tables,
        "papers": papers,
        "headline": headline,
        "as_given": as_given,
        "saved_row": saved_row,
    }
    return environment


def _printable(value: object) -> object:
    """Make a plain string printable. `Markup` is a subclass of `str`, and must stay as it is."""
    return text.printable(value) if type(value) is str else value


def _csv_url(table: tables.Table) -> Markup:
    buffer = io.BytesIO()
    text.write_csv(buffer, table.header, table.rows)
    return data_url(buffer.getvalue(), "text/csv")


def _moment(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M} UTC"
