"""The tutorial on comparing a method runs as it is written, with the files that it has you save."""

import csv
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.integration
def test_the_study_scores_the_reader_s_method(tmp_path):
    text = (ROOT / "docs/tutorials/your-method.md").read_text(encoding="utf-8")
    for name, content in re.findall(r'```\w+ title="(.+?)"\n(.*?)```', text, re.DOTALL):
        (tmp_path / name).write_text(content, encoding="utf-8")
    shutil.copytree(ROOT / "data", tmp_path / "data")
    (command,) = re.findall(r"^python (-m experiments .*)", text, re.MULTILINE)
    environment = os.environ | {"PRIORFLOW_WORKERS": "1"}
    subprocess.run(
        [sys.executable, *shlex.split(command)], cwd=tmp_path, env=environment, check=True
    )

    (scores,) = tmp_path.glob("outputs/**/report/scores.csv")
    rows = csv.DictReader(scores.read_text(encoding="utf-8").splitlines())
    models = ["neighbours-3", "neighbours-20", "lightgbm", "linear"]
    assert {(row["dataset"], row["model"]) for row in rows} == {
        (dataset, model) for dataset in ("concrete", "gaps") for model in models
    }
    assert (tmp_path / "mlflow.db").is_file()
