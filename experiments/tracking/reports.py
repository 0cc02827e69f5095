"""A study's report as one run of its own: the findings, the figures, and the tables as LaTeX."""

from mlflow import MlflowClient

from experiments.engine.cache import digest
from experiments.study import Study
from experiments.tracking import pages
from experiments.tracking.provenance import Checkout
from experiments.tracking.store import KEY_TAG, experiment_id

_NOTE = "Each run is one report of a study: its findings, figures, scores and tables."


def log_report(client: MlflowClient, study: Study, results_key: str, checkout: Checkout) -> None:
    folder = study.outputs / "report"
    key = digest(results_key, (folder / "summary.md").read_bytes())
    place = experiment_id(client, f"{study.name}-reports", _NOTE)
    found = client.search_runs([place], f"tags.`{KEY_TAG}` = '{key}'")
    if not found:
        tags = checkout.tags(study.params_file.name, [study.params_file]) | {KEY_TAG: key}
        name = f"report on {', '.join(dict.fromkeys(study.config.dataset_entries.values()))}"
        found.append(client.create_run(place, tags=tags, run_name=name[:100]))
    run_id = found[0].info.run_id
    if found[0].info.status != "FINISHED":
        for file in (file for file in sorted(folder.iterdir()) if file.is_file()):
            client.log_artifact(run_id, str(file))
        client.log_artifacts(run_id, str(folder / "tables"), "tables")
        figures = [file.name for file in folder.glob("*.png")]
        findings = (folder / "findings.md").read_text(encoding="utf-8")
        client.set_tag(run_id, pages.NOTE_TAG, pages.report_note(place, run_id, findings, figures))
        client.set_terminated(run_id)
    pages.link_report(client, experiment_id(client, study.name), place, run_id)
