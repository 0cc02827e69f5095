import datetime as dt

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from priorflow.io import InputError, read_table

ROWS = pd.DataFrame({"x": [1.0, 2, 3], "y": [4.0, 5, 6]})


def test_sparks_timestamps_keep_their_years(tmp_path):
    moments = [dt.datetime(9999, 12, 31), dt.datetime(1500, 1, 1), dt.datetime(2021, 3, 1, 8)]
    table = pa.table({"until": moments})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert read_table(tmp_path / "a.parquet")["until"].tolist() == moments


@pytest.mark.parametrize("named", [".", "table", "table/data", "table/data/year=2024"])
@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_with_a_log_is_refused_by_name(tmp_path, log, kind, named):
    part, log = tmp_path / "table/data/year=2024/part-0.parquet", tmp_path / "table" / log
    for path in (part, log):
        path.parent.mkdir(parents=True)
        ROWS.to_parquet(path)
    with pytest.raises(InputError, match=f"format of {kind}"):
        read_table(tmp_path / named)
    assert len(read_table(part)) == 3


@pytest.mark.parametrize("index", [pd.Index([*"abc"], name="id"), pd.RangeIndex(4, 7, name="id")])
def test_a_description_may_outlive_the_index(tmp_path, index):
    table = pa.Table.from_pandas(ROWS.set_axis(index)).select(["x", "y"]).slice(1)
    pq.write_table(table, tmp_path / "a.parquet")
    assert read_table(tmp_path / "a.parquet").to_dict("list") == ROWS[1:].to_dict("list")


@pytest.mark.parametrize("n_far", [1, 8])
@pytest.mark.parametrize(
    ("kind", "far", "spelled"),
    [
        (pa.date32(), 2**31 - 1, "infinity"),
        (pa.date32(), 1 - 2**31, "-infinity"),
        (pa.timestamp("us"), 2**63 - 1, "infinity"),
        (pa.timestamp("ns", "UTC"), 2**63 - 1, "infinity"),
    ],
    ids=str,
)
def test_an_infinite_date_is_named_and_can_be_a_gap(tmp_path, kind, far, spelled, n_far):
    days = pa.array([0] * 10 + [None] + [far] * n_far, kind)
    pq.write_table(pa.table({"until": days, "x": range(len(days))}), path := tmp_path / "a.parquet")
    with pytest.raises(InputError, match=rf"'until', row 12: .*got '{spelled}'.*missing="):
        read_table(path)
    with pytest.warns(UserWarning):
        found = read_table(path, missing=spelled)["until"]
    assert found.dropna().tolist() == [pd.Timestamp(0)] * 10
