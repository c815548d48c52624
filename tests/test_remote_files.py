"""URLs, Hugging Face repositories, and files that refer to them."""

import functools
import http.server
import json
import threading
from types import SimpleNamespace

import pytest
from model_files import assert_same_model, random_adapter, random_model, rezip, unzip

from nanogpt.errors import DownloadError, Error, FormatError
from nanogpt.files import decode_tensors, read_adapter, read_model, sources, write_model


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves tmp_path on the loopback interface, and lists the requests."""
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            requests.append(self.path)
            if self.path != "/cut.zip":
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Length", "10")
            self.end_headers()
            return self.wfile.write(b"PK")

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as httpd:
        thread = threading.Thread(target=httpd.serve_forever, args=[0.01])
        thread.start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{httpd.server_port}", requests=requests)
        httpd.shutdown()
        thread.join()


@pytest.fixture
def fake_hub(tmp_path, monkeypatch):
    """Stands in for the Hub with one repository, owner/model, and lists the files asked for."""
    hub = pytest.importorskip("huggingface_hub")
    repository = SimpleNamespace(files={}, requests=[])
    cache = tmp_path / "cache"
    cache.mkdir()

    def snapshot_download(name, allow_patterns, **_):
        repository.requests += allow_patterns
        if name != "owner/model":
            raise OSError("404")
        for file in repository.files.keys() & allow_patterns:
            (cache / file).write_bytes(repository.files[file])
        return cache

    monkeypatch.setattr(hub, "snapshot_download", snapshot_download)
    monkeypatch.chdir(tmp_path)
    return repository


def test_a_url(server, tmp_path):
    model = random_model()
    write_model(tmp_path / "my modèl.zip", model)
    for url in f"{server.url}/my modèl.zip", f"{server.url}/my%20mod%C3%A8l.zip?dl=1":
        again = read_model(url)
        assert_same_model(again, model)
        assert again.source == url


def test_failed_downloads(server, tmp_path, monkeypatch):
    with pytest.raises(DownloadError, match=r"none\.zip: HTTP Error 404"):
        read_model(f"{server.url}/none.zip")
    with pytest.raises(DownloadError, match="8 bytes to go"):
        read_model(f"{server.url}/cut.zip")
    with pytest.raises(FormatError, match="not a zip"):
        read_model(f"{server.url}/")
    monkeypatch.setattr(sources, "MAX_DOWNLOAD_BYTES", 5)
    with pytest.raises(DownloadError, match="limit of 5 bytes"):
        read_model(f"{server.url}/cut.zip")


def test_a_reference_saves_only_changes(server, tmp_path):
    base = random_model()
    base.meta, base.adapters = {"name": "base", "meta": 1}, {"old": random_adapter(base)}
    write_model(tmp_path / "base.zip", base)
    model = read_model(f"{server.url}/base.zip")
    model.adapters["poet"], model.attached = random_adapter(model, ["*0_cProj"]), "poet"
    model.tensors["block_1_mlpOut"] += 1
    model.meta = {"name": "tuned"}
    path = tmp_path / "tuned.zip"
    write_model(path, model, reference=model.source)
    stored = decode_tensors(unzip(path)["model.safetensors"])
    assert [name for name in stored if "_lora" not in name] == ["block_1_mlpOut"]

    server.requests.clear()
    for source in path, path.read_bytes():
        with pytest.raises(Error, match="allow_remote=True"):
            read_model(source)
    assert read_adapter(path)[0] == "poet"
    assert not server.requests

    for again in read_model(path, allow_remote=True), read_model(f"{server.url}/tuned.zip"):
        assert_same_model(again, model)
        assert (again.meta["name"], again.meta["meta"]) == ("tuned", 1)
    write_model(path, again)
    assert_same_model(read_model(path), model)

    members = unzip(tmp_path / "base.zip") | {"model.safetensors": b"\2\0\0\0\0\0\0\0{}"}
    members["meta.json"] = json.dumps({"reference": f"{server.url}/base.zip"})
    assert_same_model(read_model(rezip(members), allow_remote=True), base)


def test_a_reference_must_be_the_same_kind_of_model(server, tmp_path):
    write_model(tmp_path / "base.zip", random_model())
    for model, reference, message in [
        (random_model(n_head=4), f"{server.url}/base.zip", "n_head=4"),
        (random_model(tokenizer=None), f"{server.url}/base.zip", "tokeniser"),
        (random_model(), str(tmp_path / "base.zip"), "URL or a Hub id"),
    ]:
        with pytest.raises(ValueError, match=message):
            write_model(tmp_path / "out.zip", model, reference=reference)


@pytest.mark.parametrize(("length", "message"), [(2, "cycle"), (20, "more than 8 references")])
def test_references_that_do_not_end(server, tmp_path, length, message):
    for i in range(length):
        meta = json.dumps({"reference": f"{server.url}/{(i + 1) % length}.zip"})
        (tmp_path / f"{i}.zip").write_bytes(rezip({"meta.json": meta}))
    with pytest.raises(FormatError, match=message):
        read_model(f"{server.url}/0.zip")


def test_a_repository(fake_hub, tmp_path):
    model = random_model()
    write_model("model.zip", model)
    fake_hub.files = unzip("model.zip")
    again = read_model("owner/model")
    assert_same_model(again, model)
    write_model("tuned.zip", again, reference=again.source)
    assert_same_model(read_model("tuned.zip", allow_remote=True), model)
    with pytest.raises(DownloadError, match="owner/other: no such file here, and no Hugging Face"):
        read_model("owner/other")


def test_a_refused_repository_costs_no_weights(fake_hub):
    fake_hub.files = {"config.json": b'{"model_type": "llama", "mlp_bias": true}'}
    with pytest.raises(FormatError, match=r"owner/model: .*mlp_bias"):
        read_model("owner/model")
    assert "model.safetensors" not in fake_hub.requests


@pytest.mark.parametrize("name", ["", "model", "runs/model.zip", "./a/b", "a/b/c", "here/model"])
def test_a_mistyped_path_stays_off_the_network(fake_hub, tmp_path, name):
    (tmp_path / "here").mkdir()
    with pytest.raises(FileNotFoundError, match="no such file"):
        read_model(name)
    assert not fake_hub.requests
