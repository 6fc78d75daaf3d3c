import csv
import re

from pictures import save, scene
from support import SMALL_FLAGS, computed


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
