import io
import json

import openpyxl
import pytest
from pictures import CLASSES, save, texture
from support import SMALL_FLAGS

from bovwdist import InputError
from bovwdist.inputs.labels.label_table import LabelTable
from bovwdist.inputs.labels.labelling import Source, label_images
from bovwdist.inputs.labels.table_columns import ColumnNames

FILES = ["a/1.jpg", "a/é 2.jpg", "b/1.jpg", "b/3.jpg"]
CLEAN = "path,label\na/1.jpg,007\na/é 2.jpg,NA\nb/1.jpg,None\nb/3.jpg,7\n"


def from_table(content, name="labels.csv", files=FILES, **columns):
    table = LabelTable(f"/{name}", content if isinstance(content, bytes) else content.encode(), ColumnNames(**columns))
    return label_images([Source("/data", [f"/data/{path}" for path in files])], table)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("path,label", "File Name,CLASS"),
        CLEAN.replace(",", " ,  "),
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("a/", "C:\\photos\\a\\").replace("b/", "C:\\photos\\b\\"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace(" ", "\u00a0"),
        CLEAN.partition("\n")[2],
        "".join('"' + '","'.join(reversed(line.split(","))) + '"\n' for line in CLEAN.splitlines()),
    ],
)
def test_a_table_as_people_save_it(text):
    assert from_table(text).labels == ["007", "NA", "None", "7"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "a/1.jpg,other\n", "'other' here and '007' on line 2"),
        ("path,label\n1.jpg,x\n", "could be"),
        (CLEAN.replace("NA", "red, dark"), "3 values under 2 columns"),
        (CLEAN.replace("NA", '"NA'), "quote"),
        ("path,label\nelse.jpg,x\n", "no row"),
        ("path,label,label\na/1.jpg,x,y\n", "just one"),
        ("", "header"),
        ("path,split\na/1.jpg,train\n", "header"),
        ("path,label\na/1.jpg,\n", "label column .* is empty"),
        (CLEAN.replace("NA", "NA\0"), "NUL"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        from_table(content)


def test_leftovers_are_counted_and_shown():
    unmatched, unlisted = from_table(CLEAN.replace("b/3.jpg", "gone.jpg")).notes
    assert "1 row" in unmatched
    assert "gone.jpg" in unmatched
    assert "/data/b/3.jpg" in unlisted


IDS, ANIMALS = ["00101", "00102", "00103", "00104"], ["cat", "dog", "train", "sea lion"]
PHOTOS = [f"my photos/{name}.jpg" for name in IDS]


def lines(header, form):
    rows = [
        form.format(
            n=n,
            reverse=104 - n,
            id=name,
            number=int(name),
            label=label,
            hot=",".join(str(int(label == own)) for own in ANIMALS),
            subset=("train", "test")[n % 2],
            odd=n % 2,
        )
        for n, (name, label) in enumerate(zip(IDS, ANIMALS, strict=True))
    ]
    return "\n".join(filter(None, [header, *rows]))


def workbook(*sheets, merged=None):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    if merged:
        sheet.merge_cells(merged)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


SHEET = [["Survey"], [], ["id", "breed"], *zip(map(float, IDS), ANIMALS, strict=True)]
RECORDS = [{"file_name": path, "label": label, "size": [1, 2]} for path, label in zip(PHOTOS, ANIMALS, strict=True)]


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("kaggle.csv", lines("id,breed", "{id},{label}"), {}),
        ("pandas.csv", lines(",fname,kind", "{n},{id}.jpg,{label}"), {}),
        ("floats.csv", lines("id,label,width", "{number}.0,{label},187"), {}),
        ("named.csv", lines("lesion,image_id,dx,age", "L{n},{id},{label},40"), {"label": "dx"}),
        ("both.csv", lines("path,scan,label,Class Id", "x,{id},x,{label}"), {"path": "scan", "label": "class id"}),
        ("roboflow.csv", lines("filename, " + ", ".join(ANIMALS), "{id}.jpg, {hot}"), {}),
        ("caffe.txt", lines("", "my photos/{id}.jpg {label}"), {}),
        ("numbered.csv", lines("id,scan,label", "{reverse},{id}.jpg,{label}"), {}),
        ("comma.csv", lines("id;label", "{number},0;{label}"), {}),
        ("ids.txt", lines("", "{id}   {label}"), {}),
        ("metadata.jsonl", "\n".join(map(json.dumps, RECORDS)) + "\n\n", {}),
        ("book.xlsx", workbook([["Notes", "none"]], SHEET), {}),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_table_as_tools_export_it(name, content, columns):
    found = from_table(content, name, PHOTOS, **columns)
    assert (found.labels, found.notes) == (ANIMALS, [])


def test_a_one_hot_class_may_look_like_a_split():
    assert from_table(f"file,scottish_fold,persian\n{PHOTOS[0]},1,0\n{PHOTOS[1]},0,1", files=PHOTOS[:2]).labels == [
        "scottish_fold",
        "persian",
    ]


def test_merged_cells_label_all_their_rows():
    assert from_table(workbook(SHEET, merged="B4:B5"), "a.xlsx", PHOTOS).labels == ["cat", "cat", *ANIMALS[2:]]


@pytest.mark.parametrize(
    ("header", "form"),
    [
        *((f"id,label,{name}", "{id},{label},{subset}") for name in ("split", "Data Set", "Usage", "anything")),
        ("id,label,is_valid", "{id},{label},{odd}"),
        ("id,breed,partition", "{id},{label},{subset}"),
        (f"id,{','.join(ANIMALS)},set", "{id},{hot},{subset}"),
    ],
)
def test_a_split_under_any_header_is_used(header, form):
    found = from_table(lines(header, form), files=PHOTOS)
    assert (found.labels, found.subsets) == (ANIMALS, ["train", "test"] * 2)


def test_a_column_that_may_be_a_split_is_named():
    assert "'kfold' may be a split" in from_table(lines("id,label,kfold", "{id},{label},{n}"), files=PHOTOS).notes[0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", lines("id,dx,age", "{id},{label},40"), "'id', 'dx', 'age'.*--label-column and --path-column"),
        ("a.csv", lines("first,second,label", "{id},{reverse},{label}"), "which column names the images"),
        ("a.csv", lines("id,cat,dog", "{id},1,{odd}"), "line 3 marks cat, dog"),
        ("a.txt", lines("", "{id}.jpg 1 0 {odd}"), "which column holds the labels"),
        ("a.jsonl", json.dumps({"file_name": PHOTOS[0], "labels": ["cat", "dog"]}), "one label"),
        ("a.jsonl", "{", "line 1 is not JSON"),
        ("a.xlsx", workbook(SHEET, SHEET), "on the sheets"),
        ("a.xlsx", b"text", "as an Excel workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_unclear_tables_get_a_question(name, content, cause):
    with pytest.raises(InputError, match=cause):
        from_table(content, name, PHOTOS)


def test_an_update_keeps_the_columns_that_its_run_was_given(cli, tmp_path, on_cluster):
    rows = ["scan,site,dx"]
    for number, kind in enumerate(CLASSES * 4):
        rows.append(f"{save(tmp_path / f'images/{number}.png', texture(kind, number)).name},north,{kind}")
    table = save(tmp_path / "table.csv", "\n".join(rows).encode())
    flags = ["--labels", table, "--label-column", "dx", "--path-column", "scan"]
    assert (
        cli("plan", tmp_path / "images", "--out", tmp_path / "s", *SMALL_FLAGS, *flags, "--json").json["classes"] == 3
    )
    assert cli("run", tmp_path / "images", "--out", tmp_path / "s", *SMALL_FLAGS, *flags, *on_cluster).status == 0
    assert "(3 classes)" in cli("update", tmp_path / "s", *on_cluster).out
    assert "--label-column=dx" in cli("submit", "slurm", tmp_path / "images", "--out", "s", *flags, "--dry-run").out
    assert "are for a table" in cli("run", tmp_path / "images", "--out", tmp_path / "s", *flags[2:]).err


def test_one_hot_columns_may_be_written_as_floats_and_a_stray_cell_is_named():
    table = "image,cat,dog\na/1.jpg,1.000e+00,0.000e+00\nb/1.jpg,0E+00,1E+00\nb/3.jpg,0.0,1\n"
    assert from_table(table).labels == ["cat", "", "dog", "dog"]
    with pytest.raises(InputError, match="line 4 has '#N/A' under 'cat'"):
        from_table(table.replace("0.0,1", "#N/A,1"))
