import functools
import hashlib
import http.server
import io
import itertools
import json
import os
import shutil
import tarfile
import threading
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments.datasets import splits
from experiments.datasets.fetch import fetch, fetch_all
from experiments.datasets.prepared import Prepared, Table
from experiments.datasets.registry import PublishedFile, registry
from experiments.errors import PipelineError

MIRROR = os.environ.get("PRIORFLOW_DATA_MIRROR")
SHAPES = {
    **{"concrete": (1030, 8), "energy": (768, 8), "kin8nm": (8192, 8), "naval": (11934, 16)},
    **{"power": (9568, 4), "protein": (45730, 9), "wine": (1599, 11), "yacht": (308, 6)},
    **{"bike": (17379, 13), "abalone": (4177, 8), "adult": (48842, 14), "bank": (41188, 19)},
    **{"letter": (20000, 16), "german": (1000, 20), "miniboone": (6932, 43)},
    **{"magic": (19020, 10), "parkinsons": (5875, 14), "wine_white": (4898, 11)},
    **{"arena_concrete": (1030, 8), "arena_airfoil": (1503, 5), "arena_fish": (907, 6)},
    **{"arena_insurance": (1338, 6), "arena_wine": (6497, 12), "arena_protein": (45730, 9)},
    **{"arena_diamonds": (53940, 9), "arena_credit": (1000, 20), "arena_diabetes": (768, 8)},
    **{"arena_maternal": (1014, 6), "arena_splice": (3190, 60), "arena_bank": (45211, 13)},
    **{"arena_blood": (748, 4), "arena_churn": (5000, 19), "arena_qsar": (1054, 41)},
}
CONTENT = b"1,2\n3,4\n"


@pytest.mark.parametrize(
    ("n_rows", "n_test", "first"),
    [
        (1030, 103, [87, 751, 655, 942, 778]),
        (308, 31, [121, 115, 286, 216, 264]),
        (768, 77, [648, 166, 595, 719, 155]),
        (9568, 957, [6156, 8939, 6548, 7241, 7363]),
        (45730, 4573, [27343, 33875, 31047, 27524, 41613]),
    ],
)
def test_splits_are_the_published_ones(n_rows, n_test, first):
    split = splits.random_splits(n_rows, 2)[0]
    assert (len(split.test), split.test[:5].tolist()) == (n_test, first)
    assert sorted(np.concatenate(split)) == list(range(n_rows))


@given(st.lists(st.integers(0, 30), min_size=2, max_size=100))
def test_no_group_is_on_two_sides(groups):
    groups = pd.Series(groups)
    for split in splits.grouped_splits(groups, 3, 0.2):
        assert sum(groups[rows].nunique() for rows in split) == groups.nunique()
        assert sum(map(len, split)) == len(groups)


@given(st.lists(st.integers(0, 30), min_size=2, max_size=100))
def test_the_future_is_never_trained_on(times):
    times = pd.Series(times)
    cuts = splits.ordered_splits(times, 3, 0.2)
    assert sum(map(len, cuts[0])) == len(times)
    for train, validation, test in cuts:
        for earlier, later in ((train, validation), (validation, test), (train, test)):
            assert not times[earlier].max() >= times[later].min()
    tested = np.concatenate([cut.test for cut in cuts])
    assert len(set(tested)) == len(tested)


def prepare_public(project, names):
    project.params["datasets"] = {name: {"models": ["plain"], "splits": 1} for name in names}
    project.run("prepare")
    tables = {name: Prepared(project.folder / "outputs/prepare" / name) for name in names}
    for name, table in tables.items():
        assert (table.about["n_rows"], len(table.about["column_kinds"])) == SHAPES[name]
    return tables


def test_the_starter_set_is_small_and_needs_no_network(project, repository):
    shutil.copytree(repository / "data", "data")
    assert sum(file.stat().st_size for file in (repository / "data").glob("*/*")) < 1e6
    tables = prepare_public(project, [folder.name for folder in repository.glob("data/*/")])
    assert tables["wine"].problem(0, 0).grid_step == 1
    assert tables["concrete"].problem(0, 0).grid_step is None
    assert tables["wine_white"].rows(0, "test").X["pH"].is_unique  # spread over its bins


@pytest.mark.skipif(not MIRROR, reason="needs PRIORFLOW_DATA_MIRROR")
def test_every_registered_set_is_read_from_the_mirror(project, monkeypatch):
    for name, source in registry().items():  # so that nothing can be downloaded
        assert all(os.path.isfile(f"{MIRROR}/{name}/{file.name}") for file in source.files)  # noqa: PTH113
    monkeypatch.setenv("PRIORFLOW_DATA_MIRROR", MIRROR)
    tables = prepare_public(project, list(registry()))
    assert tables["adult"].problem(0, 0).classes == ("<=50K", ">50K")
    assert set(tables["adult"].rows(0, "test").y) == {"<=50K", ">50K"}
    assert len(tables["adult"].rows(0, "test").y) == 16281
    assert tables["naval"].problem(0, 0).grid_step == 0.001


def test_a_table_of_tabarena_keeps_its_split_or_is_left_out(project, monkeypatch, capsys):
    plain = {"splits": 1, "models": ["plain"]}
    project.params["benchmark"] = {"datasets": {"arena_fish": plain, "arena_airfoil": plain}}
    (project.folder / "tabarena").mkdir()
    table = project.table.rename(columns={"y": "LC50"}).assign(test=np.arange(80) % 4 == 1)
    table.to_csv("tabarena/QSAR_fish_toxicity.csv.gz", index=False)
    monkeypatch.setenv("PRIORFLOW_DATA_MIRROR", str(project.folder))
    project.run("prepare", "--benchmark")
    assert "for want of their files in the mirror: arena_airfoil" in capsys.readouterr().out
    test = Prepared(project.folder / "outputs/benchmark/prepare/arena_fish").rows(0, "test")
    assert list(test.X) == ["x", "age", "site"]
    assert test.y == pytest.approx(table["LC50"][1::4].to_numpy())
    project.params["datasets"]["arena_airfoil"] = plain
    assert "needs $PRIORFLOW_DATA_MIRROR/tabarena/airfoil" in project.error("prepare")


@pytest.fixture
def publisher(project):
    folder = project.folder / "published"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def published(url, content=CONTENT, **more):
    return PublishedFile(name="a.csv", sha256=hashlib.sha256(content).hexdigest(), url=url, **more)


def test_a_download_is_kept(publisher):
    folder, url = publisher
    (folder / "a.csv").write_bytes(CONTENT)
    assert fetch("set", published(f"{url}/a.csv")).read_bytes() == CONTENT
    (folder / "a.csv").unlink()
    assert fetch("set", published(f"{url}/a.csv")).read_bytes() == CONTENT


def test_a_member_is_taken_from_a_zip(publisher):
    folder, url = publisher
    with zipfile.ZipFile(folder / "all.zip", "w") as archive:
        archive.writestr("in side/a.csv", CONTENT)
    assert fetch("set", published(f"{url}/all.zip", member="in side/a.csv")).read_bytes() == CONTENT


def test_an_archive_is_asked_for_once_and_in_our_name(publisher, monkeypatch):
    folder, url = publisher
    agents = []
    monkeypatch.setattr(
        http.server.SimpleHTTPRequestHandler,
        "log_request",
        lambda handler, *_: agents.append(handler.headers["User-Agent"]),
    )
    with zipfile.ZipFile(folder / "all.zip", "w") as archive:
        archive.writestr("a.csv", CONTENT)
        archive.writestr("b.csv", b"5,6")
    first = published(f"{url}/all.zip", member="a.csv")
    second = published(first.url, b"5,6", member="b.csv").model_copy(update={"name": "b.csv"})
    assert [path.read_bytes() for path in fetch_all("set", [first, second])] == [CONTENT, b"5,6"]
    assert [agent.partition("/")[0] for agent in agents] == ["priorflow-experiments"]


def test_miniboone_is_cut_and_standardised_as_in_the_maf_paper(publisher):
    folder, url = publisher
    rows = np.random.default_rng(0).normal(5, 2, (105, 3))
    np.save(folder / "data.npy", rows)
    with tarfile.open(folder / "data.tar.gz", "w:gz") as archive:
        archive.add(folder / "data.npy", "data/data.npy")
    for part, chosen in (("validation", rows[86:95]), ("test", rows[95:])):
        expected = io.BytesIO()
        np.save(expected, (chosen - rows[:95].mean(axis=0)) / rows[:95].std(axis=0))
        options = {"member": "data/data.npy", "maf_part": part}
        path = fetch(part, published(f"{url}/data.tar.gz", expected.getvalue(), **options))
        assert np.load(path).shape == chosen.shape


def test_a_failed_download_names_its_cause_and_leaves_nothing(project, publisher, closed_port):
    folder, url = publisher
    (folder / "a.csv").write_bytes(b"changed")
    (folder / "bad.zip").write_bytes(b"<html>")
    for file, message in [
        (published(f"{url}/a.csv"), "a.csv fails its checksum"),
        (published(f"{url}/gone.csv"), "cannot download .*404.*PRIORFLOW_DATA_MIRROR"),
        (published(f"{url}/bad.zip", member="a.csv"), "not a zip file"),
        (published(f"http://127.0.0.1:{closed_port}/a.csv"), "cannot download .*refused"),
    ]:
        with pytest.raises(PipelineError, match=message):
            fetch("set", file)
    assert not (project.folder / ".cache/downloads").exists()


def prepared(project):
    project.run("prepare")
    return Prepared(project.folder / "outputs/prepare/mine")


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_cells(project):
    clean = prepared(project).about["splits"]
    project.table.to_csv("table.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    assert prepared(project).about["splits"] == clean


def test_the_reading_options_are_the_command_lines(project):
    days = pd.date_range("2021-03-01", periods=80).strftime("%y-%m-%d")
    project.table.assign(day=days, reading=[-200, 1.5] * 40).to_csv("table.csv", index=False)
    project.dataset |= {"date_order": "ymd", "missing": [-200]}
    rows = prepared(project).rows(0, "train").X
    assert (set(rows["day"].dt.year), set(rows["reading"].dropna())) == ({2021}, {1.5})


def test_copies_of_a_row_stay_on_one_side(project):
    pd.concat([project.table] * 3).to_csv("table.csv", index=False)
    table = prepared(project)
    parts = [table.positions(0, part) for part in splits.Split._fields]
    assert sorted(np.concatenate(parts)) == list(range(240))
    assert sum(len(set(part % 80)) for part in parts) == 80


def test_copies_leave_a_published_test_split_alone(project):
    [published] = splits.random_splits(240, 1)
    frame, kinds = pd.concat([project.table] * 3, ignore_index=True), {"x": "numeric"}
    Table(frame, "regression", "y", kinds, [published], "standard", "").write(project.folder / "t")
    table = Prepared(project.folder / "t")
    train, validation, test = (table.positions(0, part) for part in splits.Split._fields)
    assert test.tolist() == published.test.tolist()
    assert len(train) + len(validation) + len(test) == 240
    assert not np.isin(validation % 80, train % 80).any()


def test_grouped_splits_of_a_users_file(project):
    project.table.assign(patient=[f"p{i % 20}" for i in range(80)]).to_csv("table.csv", index=False)
    project.dataset["group_by"] = "patient"
    table = prepared(project)
    parts = [np.load(table.folder / f"split-0/{part}.npy") % 20 for part in splits.Split._fields]
    assert [len(set(part)) for part in parts] == [13, 3, 4]
    assert "patient" not in table.rows(0, "train").X
    assert not table.problem(0, 0).exchangeable


def test_groups_and_time_together(project):
    table = pd.concat([project.table] * 5).assign(
        shop=np.arange(400) % 20, week=np.arange(400) // 20
    )
    table.to_csv("table.csv", index=False)
    project.dataset |= {"group_by": "shop", "order_by": "week"}
    table = prepared(project)
    parts = [table.rows(1, part, with_side_columns=True).X for part in splits.Split._fields]
    assert sum(part["shop"].nunique() for part in parts) == pd.concat(parts)["shop"].nunique() == 20
    for earlier, later in itertools.pairwise(parts):
        assert earlier["week"].max() < later["week"].min()


def test_time_ordered_splits_of_a_users_file(project):
    days = pd.date_range("2024-01-01", periods=80)[::-1]
    project.table.assign(day=days.strftime("%d/%m/%Y")).to_csv("table.csv", index=False)
    project.dataset["order_by"] = "day"
    table = prepared(project)
    assert set(table.rows(0, "test").X["day"]) == set(days[:16])
    assert table.rows(0, "train").X["day"].max() < table.rows(0, "validation").X["day"].min()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"path": "gone.csv"}, "gone.csv"),
        ({"target": "price"}, "price"),
        ({"order_by": "site"}, "needs dates or numbers"),
        ({"order_by": "ages"}, "did you mean 'age'"),
        ({"group_by": "site"}, "too few rows, groups or times"),
    ],
)
def test_a_problem_with_a_users_file_is_named(project, change, message):
    project.dataset.update(change)
    assert message in project.error("prepare")


def test_nothing_that_a_fit_is_told_comes_from_test_rows(project):
    project.dataset["splits"] = 1
    table = prepared(project)
    test_rows = np.load(table.folder / "split-0/test.npy")
    project.table.loc[test_rows, ["x", "y"]] -= 1e6
    project.table.to_csv("table.csv", index=False)
    [before], [after] = table.about["splits"], prepared(project).about["splits"]
    assert before.pop("test_key") != after.pop("test_key")
    assert json.dumps(before) == json.dumps(after)
