import io
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import helpers
import httpx
import pandas as pd
import pytest
from helpers import TINTS, refusal, save, texture, tinted
from PIL import ExifTags, Image

from chili_meta.api import enroll_model, load_model, save_model
from chili_meta.cli import main

RED, GREEN, BLUE, _ = TINTS


def client(url, name="", **options):
    return httpx.Client(base_url=f"{url}/api", headers={"X-Client": name}, timeout=60, trust_env=False, **options)


def send(page, address, paths, **fields):
    return page.post(address, files=[("photos", (path.name, path.read_bytes())) for path in paths], data=fields).json()


def photos_in(folder):
    return sorted(folder.rglob("*.png"))


def counts(page):
    return {each["name"]: each["photos"] for each in page.get("state").json()["classes"]}


@pytest.fixture
def model(tmp_path):
    save_model(enroll_model(support=tinted(tmp_path / "support", 3 * [6])), tmp_path / "model")
    return tmp_path / "model"


def test_answers_equal_those_of_diagnose_and_a_bad_photo_loses_no_other(serve, model, tmp_path):
    photos = photos_in(tinted(tmp_path / "field", 4 * [2], 100))
    photos += [save(texture(7), tmp_path / "phone.heic"), tmp_path / "broken.jpg"]
    photos[-1].write_text("no")
    found = send(client(serve(model)), "diagnose", photos)
    for answer, expected in zip(found, load_model(model).diagnose(photos), strict=True):
        assert answer.items() >= (expected._asdict() | {"path": expected.path.name}).items()
    assert [each["label"] for each in found[0]["similar"]] == 3 * [found[0]["predicted"]]


def test_a_model_is_taught_from_nothing_and_the_folder_and_download_work_with_the_commands(serve, tmp_path):
    page, photos = client(serve()), tinted(tmp_path / "photos", 3 * [4])
    assert "no model yet" in send(page, "diagnose", photos_in(photos)[:1])["detail"]
    for name, label in [(RED, "../=up"), (GREEN, "healthy")]:
        send(page, "photos", photos_in(photos / name), label=label)
    send(page, "photos", photos_in(photos / BLUE))
    assert counts(page) == {"../=up": 4, "healthy": 4}

    (tmp_path / "downloaded").write_bytes(page.get("model").content)
    for model in (load_model(tmp_path / "downloaded"), enroll_model(support=tmp_path / "page")):
        assert (model.classes, len(model.support)) == (["../=up", "healthy"], 8)
    main(["audit", str(tmp_path / "page"), f"--out={tmp_path / 'audit'}"])
    assert all(re.fullmatch(r"[0-9a-f]{64}\.png", path.name) for path in (tmp_path / "page/photos").iterdir())


def test_two_people_label_at_once_and_each_undoes_her_own_step(serve, model, tmp_path):
    url, before = serve(model), model.read_bytes()
    people = [client(url, name) for name in ("ana", "budi")]
    send(people[0], "photos", photos_in(tinted(tmp_path / "pile", 3 * [4], 100)))
    offered = [[each["id"] for each in page.post("suggestions").json()] for page in people]
    assert len({*offered[0], *offered[1]}) == 8

    def label(page, photos, name):
        return [page.post(f"photos/{photo}/label", json={"label": name}).status_code for photo in photos]

    with ThreadPoolExecutor() as pool:
        assert [*pool.map(label, people, offered, ["rust", "scab"])] == 2 * [4 * [204]]
    assert [each["id"] for each in people[0].post("undo").json()] == offered[0][-1:]
    assert counts(people[1]) == {RED: 6, GREEN: 6, BLUE: 6, "rust": 3, "scab": 4}
    assert people[1].get(f"photos/{offered[1][0]}").json()["predicted"] == "scab"
    assert model.read_bytes() == before


def test_what_was_confirmed_survives_a_kill_and_the_model_need_not_be_named_again(model, tmp_path):
    def started(*more):
        command = [sys.executable, helpers.__file__, "serve", *more, "--port=0", f"--out={tmp_path / 'page'}"]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        return process, client(next(line.split()[1][:-1] for line in process.stdout if line.startswith("Open")))

    process, page = started(model)
    with process:
        try:
            send(page, "photos", photos_in(tinted(tmp_path / "more", [0, 0, 0, 2], 100)), label="rust")
            assert "Another `serve`" in refusal(["serve", "--port=0", "--out", tmp_path / "page"])
        finally:
            process.kill()
        assert process.stderr.read() == ""
    process, page = started()
    with process:
        try:
            assert counts(page) == {RED: 6, GREEN: 6, BLUE: 6, "rust": 2}
        finally:
            process.send_signal(signal.SIGINT)
    assert "rust" in load_model(tmp_path / "page/model.safetensors").classes


def test_the_survey_and_its_file_equal_the_command_lines(serve, model, tmp_path):
    page, field = client(serve(model)), tinted(tmp_path / "field", [4, 2], 100)
    red, green = photos_in(field / RED), photos_in(field / GREEN)
    (first, _) = send(page, "diagnose", red[:2], plot="=North", plant="1")
    send(page, "diagnose", [red[2], green[0]], plot="=north")
    send(page, "diagnose", [red[3], green[1]], plot="South", plant="1")
    assert page.get(f"photos/{first['id']}/plant").json().items() >= {"photos": 2, "predicted": RED}.items()

    table = pd.read_csv(io.BytesIO(page.get("survey.csv").content))
    plants = table.assign(all=table.answered + table.unsure).groupby("plot")["all"].first()
    assert plants.to_dict() == {"'=North": 3, "South": 1}
    main(["diagnose", str(model), str(tmp_path / "page"), "--by", "plot", "date", f"--out={tmp_path / 'answers'}"])
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "answers/survey.csv"), table)


def test_no_position_reaches_a_picture(serve, model, tmp_path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "my secret field"
    page, photo = client(serve(model)), save(texture(1), tmp_path / "a.jpg", exif=exif, comment="my secret field")
    (answer,) = send(page, "diagnose", [photo], plot="A")
    page.post(f"photos/{answer['id']}/label", json={"label": GREEN})
    assert b"secret" in photo.read_bytes()
    for address in (
        f"photos/{answer['id']}/picture",
        f"photos/{answer['id']}/evidence?label={GREEN}",
        "model",
        "survey.csv",
    ):
        assert b"secret" not in page.get(address).raise_for_status().content


def test_other_sites_and_other_names_are_refused(serve):
    page = client(serve())
    for headers in [
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.test"},
    ]:
        assert page.get("state", headers=headers).status_code == 403
        assert page.post("classes", json={"name": "rust"}, headers=headers).status_code == 403
    assert counts(page) == {}


def test_with_a_token_every_request_needs_it(serve):
    url = serve(token="key")
    page = client(url)
    assert {page.get(each).status_code for each in (url, f"{url}/main.js", "state", "state?token=wrong")} == {401}
    assert page.get(f"{url}/?token=key").status_code == page.get("state").status_code == 200


def test_limits_are_refused_before_the_body_is_read(serve, model, tmp_path):
    url = serve(model)
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as connection:
        headers = "Host: 127.0.0.1\r\nContent-Type: multipart/form-data; boundary=x\r\nContent-Length: 2000000000"
        connection.sendall(f"POST /api/diagnose HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert b" 413 " in connection.recv(100)
    assert "200" in send(client(url), "diagnose", 201 * [save(texture(0), tmp_path / "a.png")])["detail"]
    assert "80 letters" in client(url).post("classes", json={"name": 81 * "a"}).json()["detail"]


def test_a_folder_of_other_files_is_not_taken_over(tmp_path):
    (tmp_path / "manifest.csv").write_text("mine")
    assert "holds other files" in refusal(["serve", "--port=0", "--out", tmp_path])
