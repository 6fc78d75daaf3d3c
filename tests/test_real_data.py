"""Public datasets, found through BOVWDIST_DATA. docs/benchmarks.md has the runs at full size."""

from bovwdist.engine.progress import Progress
from bovwdist.inputs.survey import LabelRequest
from bovwdist.settings import Limits
from bovwdist.stages.listing import survey_images


def test_corel_and_ghim_have_120_classes(data):
    assert (
        len(
            set(
                survey_images(
                    [data / "corel10k", data / "ghim200"], LabelRequest(), Limits(), Progress()
                ).labelling.labels
            )
        )
        == 120
    )


def test_every_format_is_read(run, data):
    summary = run(data / "formats", labels="none").summary
    assert summary["failures"] == []
    assert summary["images"]["ok"] > 100


def test_fisher_vectors_classify_ghim(run, data):
    assert run(data / "ghim200", {"svm.kernel": "linear"}, "fisher-2017").summary["results"][0]["accuracy"] > 0.6


def test_nearest_neighbour_on_shoes(run, data):
    one = {"vocabulary.words": 500, "classifier": "knn", "knn.metric": "cosine", "knn.k": 1, "knn.normalize": False}
    assert (
        run(data / "shoes3", one, "knn-2012").summary["results"][0]["accuracy"] > 0.52
    )  # it varies by 0.02 with the vocabulary
