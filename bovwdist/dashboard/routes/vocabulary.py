"""A run's visual words: how much each is used, and what it looks like."""

from fastapi import FastAPI, Response

from bovwdist.artifacts.vocabulary import word_frequencies
from bovwdist.dashboard.patches import patches_for
from bovwdist.dashboard.reader import Missing, Reader
from bovwdist.dashboard.responses import page_response


def add_routes(app: FastAPI, reader: Reader) -> None:
    """Add the vocabulary page."""

    @app.get("/runs/{run}/vocabulary")
    def vocabulary(run: str, channel: str = "", word: int | None = None) -> Response:
        model = reader.model(run)
        channels = model.fitted.variant.channels
        frequencies = {
            name: dict(enumerate(word_frequencies(model.fitted.vocabularies[name]).tolist()))
            for name in channels
            if channels[name].encoding.words_class
        }
        patches = caveat = None
        if word is not None:
            if word not in frequencies.get(channel, ()):
                raise Missing("This run has no such word.")
            sample = patches_for(model, channel)
            patches = sample.of(word)
            caveat = sample.caveat
        return page_response(
            reader,
            "vocabulary",
            run,
            channels=channels,
            frequencies_by_channel=frequencies,
            chosen_channel=channel,
            chosen_word=word,
            patches=patches,
            caveat=caveat,
        )
