"""Files as people save them, and their conversion."""

import gzip

import fsspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import scalekc as kc
from scalekc.cli import main
from scalekc.data.columns import as_column, is_category
from scalekc.data.files import File
from scalekc.data.zarr_writer import write_store
from tests.common import DOSES, confounded, fixed_model

TABLE = pd.DataFrame(
    {
        "dose": [0.5, 1250.25, -3, np.nan],
        "region": ["NA", "a,b", "é", None],
        "paid": [True, False, None, True],
        "day": pd.to_datetime(["2024-01-02", None, "2024-03-25", "2024-12-01"]),
    }
)
CLEAN = TABLE.to_csv(index=False)
SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "a line of spaces": CLEAN.replace("\n", "\n  \n", 2),
    "a title": "Trial of 2024\n\n" + CLEAN,
    "a padded title": "Trial,,,\n,,,\n" + CLEAN,
    "an index": TABLE.to_csv(),
    "capitals": TABLE.rename(columns=str.upper).to_csv(index=False),
    "day first": TABLE.to_csv(index=False, date_format="%d/%m/%Y"),
    "month first": TABLE.to_csv(index=False, date_format="%m/%d/%Y"),
    "named gaps": CLEAN.replace("\n,", "\nn/a,"),
}


def contents(path, names):
    blocks = list(File(str(path)).blocks(list(names)))
    columns = {name: [as_column(name, block[name]) for block in blocks] for name in names}
    return {
        name: [None if pd.isna(v) else v for c in own for v in (c if is_category(c) else c.ravel())]
        for name, own in columns.items()
    }


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "table.parquet"
    TABLE.to_parquet(path)
    return path, contents(path, TABLE)


@pytest.mark.parametrize("kind", SAVED)
def test_a_saved_file_reads_as_the_clean_table(tmp_path, kind, expected):
    (tmp_path / "it's [1].csv").write_bytes(SAVED[kind].encode())
    assert contents(tmp_path / "it's [1].csv", TABLE) == expected[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"a;b\n1.250;1\n980;2\n", "decimals or thousands"),
        (b"a;b\n1,250;1\n2,500;2\n", "decimals or thousands"),
        (b"a,b\n01/02/2024,1\n03/04/2024,2\n", "could hold dates"),
        ("a,b\né,1\n".encode("latin-1"), "UTF-8"),
        (b"a,b\nnorth,1\nNorth,2\n", "spell them alike"),
        (b"a,b,a\n1,2,3\n", "more than one column"),
        (b"a,b\n", "no rows"),
        (b"", "no rows"),
    ],
)
def test_an_ambiguous_file_is_refused_and_leaves_nothing(tmp_path, capsys, text, cause):
    (tmp_path / "t.csv").write_bytes(text)
    assert main(["convert", str(tmp_path / "t.csv"), str(tmp_path / "t.zarr")]) == 2
    assert cause in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_a_decimal_after_many_integers_survives_in_order(tmp_path):
    values = np.r_[np.arange(150_000.0), 0.5]
    (tmp_path / "t.csv").write_text("a,b\n" + "".join(f"{value:g},x\n" for value in values))
    assert main(["convert", str(tmp_path / "t.csv"), str(tmp_path / "t.zarr")]) == 0
    assert_array_equal(contents(tmp_path / "t.zarr", "a")["a"], values)


def test_every_kind_of_column_survives_conversion_twice(tmp_path, expected):
    assert main(["convert", str(expected[0]), str(tmp_path / "one")]) == 0
    assert main(["convert", str(tmp_path / "one"), str(tmp_path / "two")]) == 0
    assert contents(tmp_path / "two", TABLE) == expected[1]


def test_gaps_that_start_in_a_later_block_stay_gaps(tmp_path):
    first = {"n": pd.Series([1, 2]), "b": pd.Series([True, False])}
    write_store(
        tmp_path / "s", [first, {"n": pd.Series([0.5, None]), "b": pd.Series([None, None])}]
    )
    assert contents(tmp_path / "s", "nb") == {
        "n": [1, 2, 0.5, None],
        "b": [True, False, None, None],
    }


@given(
    st.sampled_from(["=1+1", "$x^", "a/b", "..", "zarr.json", "__x", "%41"])
    | st.text(min_size=1, max_size=8)
)
def test_any_name_stays_text_in_a_store(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("names") / "s"
    write_store(path, [{name: pd.Series([name, "other"])}])
    assert contents(path, [name]) == {name: [name, "other"]}


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet", "t.zarr"])
def test_fit_takes_urls(tmp_path, name):
    data, path = confounded(300), tmp_path / name
    if name == "t.zarr":
        write_store(path, [data])
    elif name == "t.parquet":
        data.to_parquet(path)
    else:
        path.write_bytes((gzip.compress if name.endswith("gz") else bytes)(data.to_csv().encode()))
    fsspec.filesystem("memory").put(str(path), f"/urls/{name}", recursive=True)
    effect = fixed_model().fit(f"memory://urls/{name}").curve(DOSES)
    assert_allclose(effect.estimate, fixed_model().fit(data).curve(DOSES).estimate, atol=1e-9)


def test_a_text_file_too_large_for_memory_points_to_convert(tmp_path):
    confounded(2000).to_csv(tmp_path / "t.csv")
    with pytest.raises(kc.MemoryLimitError, match="scalekc convert"):
        File(str(tmp_path / "t.csv")).text(["a", "y"], 100_000)
