"""Downloads, against a server on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from support import free_port

from litmlp.data import Titanic
from litmlp.data.datasets.download import Download

FIT = "fit --recipe titanic --trainer.max_epochs 1"


@pytest.fixture
def serve(monkeypatch, passengers):
    content, requested = passengers.to_csv(index=False).encode(), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested.append(self.path)
            self.send_response(404 if self.path == "/missing" else 200)
            self.send_header("Content-Length", 100 if self.path == "/short" else len(content))
            self.end_headers()
            self.wfile.write(content[:100] if self.path in ("/short", "/dropped") else content)

        def log_message(self, *_):
            pass

    def point_at(path):
        port = free_port() if path == "offline" else server.server_port
        url = f"http://127.0.0.1:{port}/{path}"
        file = Download("titanic_train.csv", url, hashlib.sha256(content).hexdigest())
        monkeypatch.setattr(Titanic, "table_file", file)
        monkeypatch.setattr(Titanic, "other_files", ())
        return url, requested

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield point_at
        server.shutdown()


def test_a_file_is_fetched_once_into_the_cache(cli, serve, monkeypatch, tmp_path):
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache" / name)
    _, requested = serve("good")
    assert cli(FIT).err == ""
    cli(FIT)
    assert requested == ["/good"]
    assert Path("cache/litmlp/titanic_train.csv").exists()


def test_a_terminal_sees_a_progress_bar(cli, serve, monkeypatch):
    serve("good")
    monkeypatch.setattr("rich.console.Console.is_terminal", True)
    assert "100%" in cli(FIT, "--data.data_dir", "here").err


def test_a_file_that_is_there_is_used_as_it_is(cli, serve, passengers, made_up_data):
    _, requested = serve("good")
    passengers.head(100).to_csv(made_up_data / "titanic_train.csv", index=False)
    assert "30 test rows" in cli(FIT, "--data.data_dir", made_up_data).out
    assert requested == []


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("short", "checksum"),
        ("dropped", "connection"),
        ("missing", "404"),
        ("offline", "connection"),
    ],
)
def test_a_failed_download_gives_the_address_and_the_place(refused, serve, path, cause):
    url, _ = serve(path)
    error = refused(FIT, "--data.data_dir", "here")
    assert cause in error
    assert url in error
    assert str(Path("here/titanic_train.csv").absolute()) in error
    assert list(Path("here").iterdir()) == []
