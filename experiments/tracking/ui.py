"""`make ui`: MLflow's server, with an address that opens the comparison and keeps it open."""

import os
import socket
from typing import Any

from experiments import settings
from experiments.errors import PipelineError
from experiments.tracking import pages
from experiments.tracking.store import connect, follow_move, server_command


def serve_ui(port: int) -> None:
    is_remote = (settings.tracking_uri() or "").startswith("http")
    if not is_remote:
        _require_free(port)
    with connect() as client:
        follow_move(client)
        uri, views, addresses = client.tracking_uri, [], []
        ids = {each.name: each.experiment_id for each in client.search_experiments()}
        for name in sorted(n for n in ids if n == "priorflow" or f"{n}-trials" in ids):
            views.append(pages.save_comparison_view(client, ids[name]))
            addresses.append(f"comparison/{ids[name]}-{ids.get(f'{name}-trials', ids[name])}")
    if is_remote:
        for view in views or ["#/experiments"]:
            print(f"The runs are on your tracking server: {uri.rstrip('/')}/{view}", flush=True)
        return
    for page in addresses or ["#/experiments"]:
        print(f"Compare the runs at http://127.0.0.1:{port}/{page}", flush=True)
    options = ["--backend-store-uri", uri, "--no-serve-artifacts", "--app-name", "priorflow"]
    command = server_command(port, *options)
    os.execv(command[0], command)


def create_app() -> Any:
    """MLflow finds this through the entry point `mlflow.app`."""
    from mlflow.server import app
    from mlflow.server.fastapi_app import create_fastapi_app

    app.add_url_rule(
        "/comparison/<int:experiment_id>-<int:trials_id>", view_func=pages.opening_page
    )
    return create_fastapi_app(app)


def _require_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        other = port + 1 if 1024 <= port < 65535 else 5000
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise PipelineError(
            f"cannot use port {port} ({reason}). Choose another: make ui PORT={other}"
        ) from None
