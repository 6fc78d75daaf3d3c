import csv
import re
import threading

from pictures import save, scene
from support import SMALL_FLAGS, computed

from bovwdist.artifacts.collection import Collection
from bovwdist.report import pages
from bovwdist.report.figures import figures
from bovwdist.report.tables import results
from bovwdist.storage import filesystems


def report(cli, model, tmp_path):
    assert cli("report", model.store.root, "--html", tmp_path / "report.html", "--csv", tmp_path / "tables").status == 0
    page = (tmp_path / "report.html").read_text()
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)', page))
    return page, {path.stem: list(csv.DictReader(path.open())) for path in (tmp_path / "tables").iterdir()}


def test_every_labelled_run_gets_scores_and_classes(cli, model, tmp_path):
    page, tables = report(cli, model, tmp_path)
    assert [row["class"] for row in tables["classes"]] == model.classes
    assert float(tables["results"][0]["accuracy"]) == model.summary["results"][0]["accuracy"]
    assert "Table 1" not in page


def test_the_2017_tables(cli, run, images, tmp_path):
    model = run(images, SMALL_FLAGS[5::2], "fisher-2017-tables")
    page, tables = report(cli, model, tmp_path)
    [row] = [row for row in model.summary["results"] if (row["encoding"], row["kernel"]) == ("vlad", "chi2")]
    assert row["non_exclusive"]["tested"] == 6
    assert [float(tables["table-1"][2][column]) for column in ("VLAD", "VLAD, paper")] == [row["accuracy"], 0.65]
    assert float(tables["table-4"][2]["VLAD"]) == row["non_exclusive"]["map"]
    assert all(part in page for part in ("Confusion matrix", "Sample searches", "this run has 36 images"))


def test_the_2012_tables_and_figures(cli, run, tmp_path):
    for number in range(24):
        save(
            tmp_path / f"images/{number % 2}_{number}.png",
            scene(number % 2, (400, 300))[number * 6 :, number * 8 :][:150, :200],
        )
    model = run(tmp_path / "images", {"vocabulary.words": [50, 1000], "knn.k": [1, 2, 3]}, "knn-2012")
    assert len(model.summary["results"]) == 2 * (9 * 2 * 3 + 5)
    assert computed(model.summary)["extract"] == computed(model.summary)["inspect"]
    assert computed(model.summary)["neighbors"] == 2
    page, tables = report(cli, model, tmp_path)
    best = max(
        row["accuracy"] for row in model.summary["results"] if row["words"] == 50 and row.get("normalize") is False
    )
    assert [float(tables["table-1"][0][column]) for column in ("raw", "raw, paper")] == [best, 0.92]
    assert (len(tables["table-2"]), len(tables["table-3"])) == (9, 10)
    assert all(f"Figure {number}:" in page for number in range(3, 8))


def sweep(model, *changes):
    """The model's summary, with a variant for each change to its one row."""
    [row] = model.summary["results"]
    return model.summary | {"results": [row | change for change in changes]}


def test_small_swept_values_are_not_rounded_to_zero(model):
    table = results(sweep(model, *({"settings": {"svm.c": c}} for c in (0.00001, 0.0001, 1000))))
    column = table.header.index("svm.c")
    assert [row[column] for row in table.shown_rows()] == ["1e-05", "0.0001", "1,000"]


def test_the_figure_has_the_variants_of_every_classifier(model):
    changes = [{"classifier": name, "settings": {"classifier": name}, "saved": False} for name in ("svm", "forest")]
    [figure] = figures(sweep(model, *changes))
    assert b">forest<" in figure.svg()


def test_a_plan_counts_one_worker(cli, images, tmp_path):
    plan = cli("plan", images, "--out", tmp_path / "store", *SMALL_FLAGS, "--workers", 1)
    assert "Estimate for 1 worker\n" in plan.out


def test_thumbnails_from_a_web_service_are_fetched_together_and_once(model, monkeypatch):
    expected = pages.report_page(model)
    read, rows, two_are_waiting = Collection.thumbnail, [], threading.Event()

    def slow_thumbnail(collection, row):
        rows.append(row)
        if len(rows) > 1:
            two_are_waiting.set()
        assert two_are_waiting.wait(10)
        return read(collection, row)

    monkeypatch.setattr(filesystems, "is_web_service", lambda url: True)
    monkeypatch.setattr(Collection, "thumbnail", slow_thumbnail)
    assert pages.report_page(model) == expected
    assert len(rows) == len(set(rows)) > 7
