"""Files as people save them give the same data as a clean one, or a message that names the cause."""

import gzip
import pickle
import re
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from jlr.designs.matrix import dense
from jlr.files.reading import read_table
from jlr.files.table import Hints
from tests.spreadsheets import customers

FRAME = customers(300, gaps=True)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")


def assert_is_the_frame(data):
    numbers = FRAME[["age", "income", "change"]]
    expected = np.hstack([numbers.fillna(numbers.median()), pd.get_dummies(FRAME.city)])
    assert_allclose(data.encoding.matrix(data.cells), expected.astype(float), rtol=1e-14)
    assert data.encoding.categories[0].levels == ["New York", "Paris", "Zürich"]
    assert_array_equal(data.y, FRAME.churn == "yes")


def saved(**options):
    return FRAME.to_csv(**{"index": False, "lineterminator": "\n", **options})


def with_line(number, text, clean=CLEAN):
    lines = clean.splitlines()
    return "\n".join([*lines[: number - 1], text, *lines[number - 1 :]])


SAME = {
    "clean": (CLEAN, "300 rows from data.csv: UTF-8 text, separated by commas, header in line 1"),
    "tabs": (saved(sep="\t"), "tabs"),
    "bars": (saved(sep="|"), "bars"),
    "spaces": (saved(sep=" ", na_rep="NA").replace(" ", "   ").replace("New   York", "New York"), "spaces"),
    "decimal commas": (saved(sep=";", decimal=","), "semicolons, header in line 1, decimal commas"),
    "decimal commas, no header": (saved(sep=";", decimal=",", header=False), "no header"),
    "quoted decimal commas": (saved(decimal=","), "decimal commas"),
    "thousands": (FRAME.assign(income=FRAME.income.map("${:,.2f}".format)).to_csv(index=False), ""),
    "thousands with points": (re.sub(r";(\d\d)(\d{3},)", r";\1.\2", saved(sep=";", decimal=",")), ""),
    "BOM and CRLF": (CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), "UTF-8"),
    "CR": (CLEAN.replace("\n", "\r"), ""),
    "Windows": (CLEAN.encode("cp1252"), "CP1252"),
    "UTF-16": (saved(sep="\t").encode("utf-16"), "UTF-16"),
    "stray spaces": (saved(quoting=2).replace(",", ", ").replace("\n", " \n"), ""),
    "letter case": (CLEAN.replace("yes", "Yes", 9).replace("Paris", " PARIS", 3), "'yes = Yes'"),
    "blank rows": (with_line(200, " , ,,,", with_line(9, "")) + "\n\n,,,,\n", "Skipped 4 blank rows"),
    "title": ("Customers, by region\nExported today\n\n" + CLEAN, "Skipped 2 remarks (line 1, 2)"),
    "many comments": ("# exported \r\n" * 40 + CLEAN, "header in line 41"),
    "padded title": ("Customers,,,,\n,,,,\n" + CLEAN, "header in line 3"),
    "groups of columns": (",money,money,,result\n" + CLEAN, "1 remark (line 1)"),
    "footnote and comment": (with_line(150, "# checked") + "\nSource: sales, 2020", "(line 150, 303)"),
    "padded footnotes": (
        CLEAN + ",,,,\nNotes,,,,\nAges in years,see above,,,\n",
        "2 remarks (line 303, 304)",
    ),
    "Excel's separator note": ("sep=;\n" + saved(sep=";"), "semicolons"),
    "no header": (saved(header=False), "no header"),
    "numbers as names": (saved(header=list("01234")), "header in line 1"),
    "question marks": (saved(na_rep=" ?"), "Missing cells (change: "),
    "NA": (saved(na_rep="NA"), ""),
    "dashes": (saved(na_rep="-"), ""),
    "empty edges": ("".join(f",{line},\n" for line in CLEAN.splitlines()), ""),
    "pandas' index": (saved(index=True), "Left out 'column1': a row counter"),
    "R's row names": (saved(index=True, index_label=False), "Left out 'column1'"),
    "totals without a label": (
        CLEAN + "Total,1e7,3,,\n",
        "Dropped 1 row with no value of 'churn' (line 302)",
    ),
}


@pytest.mark.parametrize(("content", "note"), SAME.values(), ids=SAME)
def test_ways_to_save_one_table(read, content, note):
    data, notes = read(content)
    assert_is_the_frame(data)
    assert note in notes


def test_other_formats(read, tmp_path):
    FRAME.to_excel(tmp_path / "book.xlsx", index=False, startrow=2, startcol=1)
    FRAME.set_index(np.arange(300)[::-1] + 7).to_parquet(tmp_path / "table.parquet")
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    (tmp_path / "text.xls").write_text(CLEAN, "utf-8")
    for name in ("book.xlsx", "table.parquet", "table.csv.gz", "text.xls"):
        assert_is_the_frame(read(None, name=name)[0])


@pytest.mark.parametrize("suffix", ["csv.GZ", "csv.bz2", "CSV.XZ", "zip", "tar.gz"])
def test_compressed_text_whole_and_cut_short(read, tmp_path, suffix):
    path = tmp_path / f"table.{suffix}"
    FRAME.to_csv(path, index=False)
    assert_is_the_frame(read(None, name=path.name)[0])
    with pytest.raises(ValueError, match=f"{path.name} cannot be read: (?!.*encoding)"):
        read(path.read_bytes()[:-200], name=path.name)


def test_parquet_that_is_named_as_compressed(read, tmp_path):
    FRAME.to_parquet(tmp_path / "table.parquet.gz", compression="gzip")
    assert_is_the_frame(read(None, name="table.parquet.gz")[0])
    with pytest.raises(ValueError, match="Unpack it"):
        read(gzip.compress(FRAME.to_parquet()), name="table.parquet.gz")


def test_an_archive_holds_one_file(read, tmp_path):
    FRAME.to_excel(tmp_path / "book.xlsx", index=False)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(tmp_path / "book.xlsx", "book.xlsx")
    assert_is_the_frame(read(None, name="all.zip")[0])
    with zipfile.ZipFile(tmp_path / "all.zip", "a") as archive:
        archive.writestr("other.csv", CLEAN)
    with pytest.raises(ValueError, match=r"book\.xlsx.*other\.csv"):
        read(None, name="all.zip")


def test_other_files_are_not_blamed_on_their_encoding(read, tmp_path):
    FRAME.to_stata(tmp_path / "table.dta")
    FRAME.to_feather(tmp_path / "table.feather")
    (tmp_path / "table.pickle").write_bytes(pickle.dumps(FRAME))
    (tmp_path / "table.csv").write_bytes(gzip.compress(CLEAN.encode()))
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=r"not a table(?!.*encoding)"):
            read(None, name=path.name)


def test_hidden_sheets_are_read_only_by_name(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as writer:
        for name, state, n_rows in (("a", "veryHidden", 40), ("b", "hidden", 50), ("c", "visible", 300)):
            FRAME[:n_rows].to_excel(writer, sheet_name=name, index=False)
            writer.book[name].sheet_state = state
        writer.book.active = 2
    assert_is_the_frame(read(None, name="book.xlsx")[0])
    assert len(read(None, {"sheet": "b"}, name="book.xlsx")[0].y) == 50


@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
@pytest.mark.parametrize(
    ("last_rows", "n_data"),
    [
        ([["Source: our shops"]], 0),
        ([["Exported last week"], ["* rounded"]], 0),
        ([[None], ["Confidential"]], 0),
        ([["注\uff1a数据来源"]], 0),
        ([["Source:", "our shops"]], 0),
        ([[None], [None, "As of last week"]], 0),
        ([[None, None, None, "n/a"]], 1),
        ([["New York"]], 1),
        ([["Oslo"]], 1),
        ([["San José", 31]], 1),
        ([["New York"], ["All shops together"]], 1),
        ([["San José"], ["Paris", 31, 1.5, 2.5]], 2),
    ],
)
def test_notes_under_a_table_are_told_from_rows_with_gaps(tmp_path, suffix, last_rows, n_data):
    frame, path = FRAME[["city", "age", "income", "change"]][:60], tmp_path / f"table.{suffix}"
    padded = [row + [None] * (4 - len(row)) for row in last_rows]
    frame = pd.DataFrame([*frame.to_numpy().tolist(), *padded], columns=frame.columns)
    (frame.to_excel if suffix == "xlsx" else frame.to_csv)(path, index=False)
    table = read_table(path, Hints())
    assert len(table) == 60 + n_data
    assert len(table) + len(table.source.remarks) + len(table.source.blanks) == len(frame)


def test_typed_columns_read_alike_from_parquet_and_frames(tmp_path):
    frame = pd.DataFrame(
        {
            "bin": pd.cut([1, 7, 99], [0, 5, 10]),
            "span": pd.IntervalIndex.from_breaks([0, 1, 2, 3]),
            "month": pd.PeriodIndex(["2020-01", None, "2021-12"], freq="M"),
            "wait": pd.to_timedelta([1.5, None, 60], "s"),
            "count": pd.array([1, None, 3], "Int64"),
            "tags": [["a"], None, ["b"]],
        }
    )
    # Arrow cannot write categories of intervals.
    frame.assign(bin=frame.bin.cat.rename_categories(str)).to_parquet(tmp_path / "table.parquet")
    for data in (frame, tmp_path / "table.parquet"):
        assert {name: column.to_pylist() for name, column in read_table(data, Hints()).columns.items()} == {
            "bin": ["(0, 5]", "(5, 10]", None],
            "span": ["(0, 1]", "(1, 2]", "(2, 3]"],
            "month": ["2020-01", None, "2021-12"],
            "wait": [1.5, None, 60],
            "count": [1, None, 3],
            "tags": ["['a']", None, "['b']"],
        }


def test_polars_default_names_are_no_header():
    table = read_table(pl.DataFrame(np.eye(3)), Hints())
    assert (table.names, table.source.has_header) == (["column1", "column2", "column3"], False)


@pytest.mark.parametrize("name", ["dense.npz", "sparse.npz", "libsvm"])
def test_matrices(read, tmp_path, name):
    X, y = sparse.random_array((60, 9), density=0.2, rng=0, format="csr"), np.arange(60) % 2 * 2 - 1
    np.savez(tmp_path / "dense.npz", X=X.toarray(), y=y)
    np.savez(
        tmp_path / "sparse.npz",
        format="csr",
        shape=X.shape,
        data=X.data,
        indices=X.indices,
        indptr=X.indptr,
        y=y,
    )
    dump_svmlight_file(X.toarray(), y, str(tmp_path / "libsvm"))
    data, _ = read(None, name=name)
    assert_allclose(dense(data.encoding.matrix(data.cells)), X.toarray())
    assert data.target.classes == [-1, 1]


def test_a_first_row_with_gaps_is_no_title(read):
    data, _ = read("4,,,0\n1,2,3,1\n4,5,6,0\n7,2,1,1\n")
    assert len(data.y) == 4


@pytest.mark.parametrize("level", ["€12", "é", "±", "½"])
def test_valid_utf_8_is_never_taken_for_a_legacy_encoding(read, level):
    data, _ = read(f"x,kind,y\n0.0,Paris,0\n1.5,{level},1\n3.0,Paris,0\n", categorical=["kind"])
    assert level in data.encoding.categories[0].levels


def test_chinese_text(read):
    frame = FRAME.rename(columns={"age": "年龄"}).replace({"yes": "是", "no": "否", "Zürich": "北京"})
    data, notes = read(frame.to_csv(index=False).encode("gbk"))
    assert (data.encoding.numeric[0], data.target.labels, "GB18030" in notes) == ("年龄", ["否", "是"], True)


REFUSED = {
    "one bad cell": (
        with_line(250, "31,4o000,1,Paris,no"),
        "line 250, column 'income': '4o000' is not a number",
    ),
    "after a cell of two lines": (
        with_line(250, "x,1,1,Paris,no", with_line(99, '1,1,1,"a\nb",no')),
        "line 250,",
    ),
    "a spreadsheet's error": (with_line(3, "31,1,#DIV/0!,Paris,no"), "line 3, column 'change'"),
    "one word for many gaps": (saved(na_rep="unknown"), "--missing"),
    "one decimal comma among points": (
        'a,y\n"0,5",1\n' + "".join(f"{1 + i / 37:.3f},{i % 2}\n" for i in range(40)),
        "line 2, column 'a'",
    ),
    "45 beside 45%": (
        "a,y\n" + "".join(f"{i}.5%,{i % 2}\n" for i in range(40)) + "45,1\n",
        "line 42, column 'a'",
    ),
    "a name too few": ("a,b\n1,5,0\n1,6,1\n2,5,0\n", "the header has 2 names"),
    "infinity": (with_line(77, "31,inf,1,Paris,no"), "line 77, column 'income': the value is infinite"),
    "a cell too many": (with_line(201, "31,1,5,1,Paris,no"), "line 201: it has 6 cells"),
    "a cell too few": (with_line(4, "31,1,Paris,no"), "line 4: it has 4 cells"),
    "another separator in one row": (with_line(170, "31;1;1;Paris;no"), "line 170: it has 1 cell"),
    "an open quote": (with_line(160, '31,1,1,"Paris,no'), "line 160: a quotation mark"),
    "two open quotes": (
        with_line(165, '1,1,1,"a,no', with_line(160, '1,1,1,"b,no')),
        "line 160: a quotation",
    ),
    "a mistyped label": (with_line(88, "31,1,1,Paris,yse"), "line 88, column 'churn': the label 'yse'"),
    "a header twice": (with_line(140, CLEAN.splitlines()[0]), "line 140"),
    "a bad cell in the first row": (
        "3l,1,1,Paris,no\n" + saved(header=False),
        "line 1 has both words and numbers",
    ),
    "1.234 or 1234": ("a;y\n1.234;0\n2.500;1\n12;0\n", "line 2, column 'a': '1.234' may have a decimal mark"),
    "1,234 or 1.234": ('a,y\n"1,234",0\n"2,500",1\n12,0\n', "--decimal"),
    "a measurement as the target": (FRAME.iloc[:, :2].to_csv(index=False), "measurements or names"),
    "one class": (CLEAN.replace("yes", "no"), "only one class"),
    "nothing": ("", "is empty"),
    "only a header": ("a,b,y\n", "no rows"),
    "JSON": ('[{"a": 1, "y": 0}]', "not a table"),
    "noise": (bytes(range(256)) * 9, "not a table"),
    "UTF-16 without its mark": (CLEAN.encode("utf-16-le"), "--encoding"),
    "a broken workbook": (b"PK\x03\x04 and no more", "Excel workbook"),
    "broken Parquet": (b"PAR1 and no more", "Parquet"),
    "broken libsvm": ("1 1:2 3:4\n0 1:x 2:1\n1 1:2 2:3\n", "line 2, cannot be read as libsvm"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(content)


def test_options_settle_what_is_ambiguous(read):
    for mark, first in ((".", 1.234), (",", 1234)):
        assert read("a;y\n1.234;0\n2.500;1\n12;0\n", {"decimal": mark})[0].cells.numbers[0, 0] == first
    assert_is_the_frame(read(saved(na_rep="unknown"), {"missing": ["Unknown"]})[0])
    assert_is_the_frame(read(saved(na_rep="-999"), {"missing": ["-999"]})[0])
    assert read("x,y\n1,да\n5,нет\n".encode("cp1251"), {"encoding": "cp1251"})[0].target.labels == [
        "да",
        "нет",
    ]


@pytest.mark.parametrize(
    ("name", "target", "n_rows", "n_numeric", "n_categories"),
    [
        ("adult.data", None, 8000, 6, 8),
        ("bank-additional.csv", None, 4119, 10, 10),
        ("bankloan.xls", None, 700, 8, 0),
        ("Default.xlsx", "default", 10_000, 2, 1),
        ("ex2data1.txt", None, 100, 2, 0),
        ("heart_scale", None, 270, 13, 0),
        ("titanic_train.csv", "Survived", 891, 5, 4),
        ("watermelon3_0_Ch.csv", None, 17, 2, 6),
        ("西瓜数据集3.0.csv", None, 17, 2, 6),
    ],
)
def test_public_files(read, data_folder, name, target, n_rows, n_numeric, n_categories):
    data, _ = read(None, name=data_folder.resolve() / "files" / name, target=target)
    assert (len(data.y), len(data.target.labels)) == (n_rows, 2)
    assert (len(data.encoding.numeric), len(data.encoding.categories)) == (n_numeric, n_categories)
