"""A model as a notebook shows it."""

from html import escape

from bovwdist.artifacts.headline import headline
from bovwdist.artifacts.model import FittedModel
from bovwdist.artifacts.variant import Channel
from bovwdist.store.summary import RunSummary
from bovwdist.text import examples, percent, printable


def model_html(store: str, summary: RunSummary, model: FittedModel) -> str:
    """Describe a model in HTML for a notebook. It reads nothing, so it is quick for any store."""
    facts = {
        "Store": store,
        "Config": summary["config"]["name"],
        "Images": ", ".join(f"{count:,} {status}" for status, count in summary["images"].items() if count),
        **{f"Channel {name}": _channel(channel) for name, channel in model.variant.channels.items()},
    }
    if model.classifier:
        facts["Classes"] = f"{len(model.classifier.classes):,}: {examples(model.classifier.classes, most=8)}"
    if score := headline(summary):
        facts["Accuracy"] = f"{percent(score.accuracy)} ({score.detail})"
    for row in summary["retrieval"][:1]:
        facts["Search"] = f"precision@12 {row['precision_at']['12']:.3f} in the mode {row['mode']}"
    rows = "".join(f"<tr>{_cell('th', name)}{_cell('td', text)}</tr>" for name, text in facts.items())
    return f"<table><caption>bovwdist model, run {escape(summary['run'])}</caption>{rows}</table>"


def _channel(channel: Channel) -> str:
    words = f" of {channel.vocabulary.words:,} words" if channel.encoding.words_class else ""
    return f"{channel.features.kind}, {channel.encoding.kind}{words}, weight {channel.weight:g}"


def _cell(tag: str, text: str) -> str:
    return f'<{tag} style="text-align: left">{escape(printable(text))}</{tag}>'
