"""The manual's measured figures are those that the committed CSV files give."""

from pathlib import Path

import pytest

from experiments.errors import PipelineError
from experiments.reporting import page as results_page
from experiments.reporting.manual import Manual, pasted_tables
from experiments.tracking import summaries

ROOT = Path(__file__).parents[1]
WHOLLY_GENERATED = ["docs/results.md", "docs/results/tables.md"]


def test_no_figure_is_stale():
    assert not list(Manual(ROOT).stale_pages()), "run `make figures`"


def test_no_table_of_numbers_is_pasted():
    skipped = {ROOT / name for name in WHOLLY_GENERATED}
    pages = [page for page in Manual(ROOT).pages() if page not in skipped]
    pasted = [(p.name, header) for p in pages for header in pasted_tables(p.read_text("utf-8"))]
    assert not pasted, "CONTRIBUTING.md says how to generate them"


def test_the_results_pages_are_those_of_the_scores(tmp_path, monkeypatch):
    pictures = {path.name: b"" for path in (ROOT / "docs/results").glob("*.png")}
    monkeypatch.setattr(results_page, "_figures", lambda scores: pictures)  # slow to draw
    results_page.write_page([ROOT / "docs/results/scores.csv"], tmp_path / "docs")
    stale = [n for n in WHOLLY_GENERATED if (tmp_path / n).read_bytes() != (ROOT / n).read_bytes()]
    assert not stale, "run `python -m experiments page --scores docs/results/scores.csv`"


@pytest.fixture
def manual(tmp_path):
    (tmp_path / "docs/figures").mkdir(parents=True)
    (tmp_path / "docs/figures/toy.jinja").write_text(
        '{% set rows = read("measured/toy") %}\n'
        '{% set loss = (rows | one(model="line")).loss | number(".1f") %}\n'
        '{% set both = rows | side_by_side("size", "model") | table({"Rows": "{size}",'
        ' "Line": "{loss[line]:.1f} ± {loss_se[line]:.1f}", "Tree": "{loss[tree]:.1f}"}) %}\n'
    )
    measure(tmp_path, line=[-1.0, -2.0], tree=[3.0])
    return Manual(tmp_path)


def measure(root, **losses):
    runs = [
        ({"model": model, "size": 10, "seed": seed}, {"loss": loss})
        for model, own in losses.items()
        for seed, loss in enumerate(own)
    ]
    summaries.add_rows(root / summaries.UNPUBLISHED / "toy.csv", summaries.summarise(runs, "Z80"))
    summaries.publish(root)


def test_a_new_measurement_replaces_its_own_rows_and_figures(manual, tmp_path):
    page = tmp_path / "README.md"
    page.write_text(
        "Of <!--toy.loss--><!--/--> by `<!--a.b-->`.\n\n<!--toy.both--><!--/-->\n", "utf-8"
    )
    assert manual.refresh() == [page] and not manual.stale_pages()
    before = page.read_text("utf-8")
    assert before == (
        "Of <!--toy.loss-->−1.5<!--/--> by `<!--a.b-->`.\n\n<!--toy.both-->\n\n"
        "| Rows | Line | Tree |\n| --- | --- | --- |\n| 10 | −1.5 ± 0.5 | 3.0 |\n\n<!--/-->\n"
    )
    measure(tmp_path, line=[2.0, 3.0])
    assert Manual(tmp_path).stale_pages() == {page: before.replace("−1.5", "2.5")}
    assert (tmp_path / summaries.PUBLISHED / "toy.csv").read_text().splitlines() == [
        "model,size,runs,processor,loss,loss_se",
        "line,10,2,Z80,2.5,0.5",
        "tree,10,1,Z80,3,",
    ]
    assert not list((tmp_path / summaries.UNPUBLISHED).iterdir())


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("Of <!--toy.gain-->1<!--/-->", "gain"),
        ("Of <!--other.loss-->1<!--/-->", "other.jinja"),
        ("Of <!--toy.loss-->1, and of <!--toy.loss-->1<!--/-->", "not one of a pair"),
        ("Of\n<!--toy.loss-->1<!--/-->", "put a word before"),
        ("- <!--toy.loss-->1<!--/-->", "put a word before"),
    ],
)
def test_a_faulty_marker_is_refused(manual, tmp_path, text, complaint):
    (tmp_path / "README.md").write_text(text)
    with pytest.raises(PipelineError, match=f"README.md: .*{complaint}"):
        manual.refresh()


def test_a_pasted_table_is_told_from_a_generated_one_and_from_limits():
    for rows in ("| a | 1.2 ± 0.1 | |\n| b | −0.4 | |\n", "| a | 10 | 3 s |\n"):
        pasted = f"| Model | Loss | Time |\n|---|---|---|\n{rows}"
        assert list(pasted_tables(pasted)) == ["| Model | Loss | Time |"]
        assert not list(pasted_tables(f"<!--a.b-->\n\n{pasted}\n<!--/-->"))
    assert not list(pasted_tables("| Limit | |\n|---|---|\n| Rows | 5,000 |\n| Size | 2 GB |\n"))
