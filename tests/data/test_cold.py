import hashlib
import http.server
import io
import tarfile
import threading
from functools import partial

import pytest
from helpers import refusal

from chili_meta.cli import main
from chili_meta.data import cold

PHOTOS = {"healthy/images/1.JPG": b"one", "murda_complex_mites_trips/images/2.jpg": b"two"}


@pytest.fixture
def served(tmp_path, monkeypatch):
    """An archive laid out like the mirror's, and the command that fetches it from a loopback server."""
    path = tmp_path / "cold.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for name, content in (PHOTOS | {"healthy/csv/1.csv": b"no photo"}).items():
            member = tarfile.TarInfo(f"mirror-4469145/chillies/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    digests = sorted(hashlib.sha256(content).hexdigest() for content in PHOTOS.values())
    monkeypatch.setattr(cold, "DIGEST", hashlib.sha256("\n".join(digests).encode()).hexdigest())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield path, ["data", f"--url=http://127.0.0.1:{server.server_port}/{path.name}", f"--out={tmp_path}/data/cold"]
        server.shutdown()


def test_photos_land_in_class_folders_once(served, tmp_path, capsys):
    archive, command = served
    main(command)
    archive.unlink()
    main(command)
    found = {path.relative_to(tmp_path).as_posix(): path.read_bytes() for path in tmp_path.glob("data/**/*.*")}
    assert found == {"data/cold/healthy/1.JPG": b"one", "data/cold/mites_thrips/2.jpg": b"two"}
    assert "CC BY-NC 4.0" in capsys.readouterr().out


@pytest.mark.parametrize(("fault", "cause"), [("digest", "have digest"), ("cut", "Could not"), ("gone", "404")])
def test_a_bad_download_leaves_nothing(served, tmp_path, monkeypatch, fault, cause):
    archive, command = served
    {
        "digest": lambda: monkeypatch.setattr(cold, "DIGEST", "0" * 64),
        "cut": lambda: archive.write_bytes(archive.read_bytes()[:60]),
        "gone": archive.unlink,
    }[fault]()
    assert cause in refusal(command)
    assert not list((tmp_path / "data").iterdir())


def test_another_folder_is_not_overwritten(served, tmp_path):
    (tmp_path / "data/cold").mkdir(parents=True)
    (tmp_path / "data/cold/mine.jpg").write_text("mine")
    assert "does not hold exactly" in refusal(served[1])
    assert [path.name for path in (tmp_path / "data/cold").iterdir()] == ["mine.jpg"]
