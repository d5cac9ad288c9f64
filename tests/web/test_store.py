"""The field directory loses no label, and its model is the same while running, after a restart and from `enroll`."""

import io
import shutil
import sqlite3
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pandas as pd
import pytest
from helpers import TINTS, assert_same_model, refusal, save, texture, tinted
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from chili_meta.api import UserError, enroll_model, load_model, save_model
from chili_meta.cli import main
from chili_meta.web.album import Upload
from chili_meta.web.command import open_default_directory
from chili_meta.web.directory import UnrelatedModelError, open_directory
from chili_meta.web.store import STORE_FILE

RED, GREEN, BLUE, YELLOW = TINTS


def upload(service, path, purpose="teach", **fields):
    (record,) = service.add_photos([Upload(path.name, io.BytesIO(path.read_bytes()))], purpose, **fields)
    return record.id


def teach(service, directory):
    """Label each photo with the name of its directory, and return the photo ids."""
    photo_ids = []
    for path in sorted(directory.rglob("*.png")):
        photo_ids.append(upload(service, path))
        service.label_photos(photo_ids[-1:], path.parent.name, "client")
    return photo_ids


def count_labels(support):
    return support.labelled.table.label.value_counts().to_dict()


def read_manifest(directory):
    return pd.read_csv(directory / "manifest.csv", dtype=str, na_filter=False)


def write_manifest(directory, table, **options):
    table.to_csv(directory / "manifest.csv", index=False, **options)


def enroll_to_file(support, path):
    save_model(enroll_model(support=support), path)
    return path


@pytest.fixture
def directory(tmp_path):
    """A field directory with 3 labelled photos in each of two classes."""
    with open_directory(tmp_path / "field", None) as service:
        teach(service, tinted(tmp_path / "taught", [3, 3]))
    return tmp_path / "field"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Two bursts, three single photos, and a resized copy of one photo of each kind."""
    directory = tmp_path_factory.mktemp("photos")
    seconds = [0, 2, 4, 100, 103, None, None, None]
    paths = [save(texture(seed), directory / f"{seed}.jpg", second, quality=95) for seed, second in enumerate(seconds)]
    copies = [save(texture(seed).resize((192, 144)), directory / f"copy{seed}.jpg", quality=95) for seed in (0, 5)]
    return paths + copies


photo_indices, clients = st.integers(0, 9), st.sampled_from(["first", "second"])
label_actions = st.tuples(st.just("label"), photo_indices, st.sampled_from(["healthy", "rust", "scab"]), clients)
actions = st.one_of(
    label_actions,
    st.tuples(st.just("upload"), photo_indices, st.sampled_from(["", "1", "2"]), st.sampled_from(["", "A", "B"])),
    st.tuples(st.just("undo"), clients),
    st.tuples(st.just("restart")),
)


@settings(max_examples=25)
@given(st.lists(label_actions, min_size=3, max_size=5), st.lists(actions, min_size=4, max_size=14))
def test_the_live_model_equals_the_rebuilt_one_and_one_enrolled_at_once(photos, first_actions, later_actions):
    histories = {}  # For each photo index, its labels as (action number, label). Undo pops the last.
    undo_stacks = {"first": [], "second": []}
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        directory = Path(name)
        service = stack.enter_context(open_directory(directory, None))
        for number, (kind, *arguments) in enumerate([*first_actions, *later_actions, ("restart",)]):
            if kind == "label":
                index, label, client = arguments
                assert service.label_photos([upload(service, photos[index], "pile")], label, client) == {}
                histories.setdefault(index, []).append((number, label))
                undo_stacks[client].append((number, index))
            elif kind == "upload":
                upload(service, photos[arguments[0]], "diagnose", plant=arguments[1], plot=arguments[2])
            elif kind == "undo" and undo_stacks[arguments[0]]:
                service.undo(arguments[0])
                undone_number, index = undo_stacks[arguments[0]].pop()
                if histories[index][-1][0] == undone_number:
                    histories[index].pop()
            elif kind == "restart":
                live_model = service.model
                stack.close()
                service = stack.enter_context(open_directory(directory, None))
                assert_same_model(service.model, live_model)

        latest = {index: history[-1] for index, history in histories.items() if history}
        copies = {0: 8, 8: 0, 5: 9, 9: 5}
        expected = {
            photos[index].name: max(own, latest.get(copies.get(index), own))[1] for index, own in latest.items()
        }
        labels = service.support.labels_by_digest
        assert {service.album[photo_id].uploaded_as: label for photo_id, label in labels.items()} == expected
        assert (service.model is not None) == (len(set(expected.values())) > 1)
        if service.model:
            assert_same_model(load_model(directory / "model.safetensors"), service.model)
            assert_same_model(enroll_model(support=directory), service.model)


@pytest.mark.parametrize("is_running", [False, True])
def test_labels_that_enroll_adds_to_the_model_file_are_taken_in(is_running, directory, tmp_path):
    path, more = directory / "model.safetensors", tinted(tmp_path / "more", [1, 0, 2], 50)
    with ExitStack() as stack:
        if is_running:
            service = stack.enter_context(open_directory(directory, None))
            service.save_model()
        main(["enroll", str(path), str(more), f"--out={path}"])
        shutil.rmtree(more)
        if is_running:
            teach(service, tinted(tmp_path / "later", [0, 1], 60))
    expected = {RED: 4, GREEN: 3 + is_running, BLUE: 2}
    for _ in range(2):
        with open_directory(directory, None) as service:
            assert count_labels(service.support) == expected
        assert count_labels(load_model(path).support) == expected
    assert not list(directory.glob("*earlier*"))


def test_a_class_that_enroll_removes_from_the_model_file_stays_removed(tmp_path):
    start, directory = enroll_to_file(tinted(tmp_path / "start", 3 * [2]), tmp_path / "model"), tmp_path / "field"
    with open_directory(directory, start) as service:
        teach(service, tinted(tmp_path / "more", 3 * [1], 50))
    path = directory / "model.safetensors"
    main(
        [
            "enroll",
            str(path),
            "--remove",
            BLUE,
            "--unlabelled",
            str(tinted(tmp_path / "pile", [4], 70)),
            f"--out={path}",
        ]
    )
    enrolled = load_model(path)
    with open_directory(directory, None) as service:
        assert count_labels(service.support) == {RED: 3, GREEN: 3}
        assert set(service.support.table.digest) == set(enrolled.support.table.digest)


def test_an_unrelated_model_in_the_model_file_is_backed_up_and_not_mixed_in(directory, tmp_path, caplog):
    other = enroll_to_file(tinted(tmp_path / "other", [0, 0, 2, 2], 50), tmp_path / "other.safetensors")
    shutil.copy(other, directory / "model.safetensors")
    with open_directory(directory, None) as service:
        assert count_labels(service.support) == {RED: 3, GREEN: 3}
    assert (directory / "model-earlier.safetensors").read_bytes() == other.read_bytes()
    assert "kept as model-earlier.safetensors" in caplog.text


def test_missing_photo_files_and_an_empty_cache_lose_no_row_and_no_label(directory, tmp_path, monkeypatch):
    monkeypatch.setenv("CHILI_META_CACHE", str(tmp_path / "empty cache"))
    (directory / "photos").rename(tmp_path / "away")
    with open_directory(directory, None) as service:
        teach(service, tinted(tmp_path / "more", [1], 50))
    assert len(read_manifest(directory)) == 7
    assert count_labels(load_model(directory / "model.safetensors").support) == {RED: 4, GREEN: 3}


def test_added_columns_and_edits_are_kept_also_from_a_file_that_was_opened_before_other_changes(directory, tmp_path):
    with open_directory(directory, None) as service:
        opened = read_manifest(directory)
        photo_ids = list(service.store.records)
        service.label_photos([photo_ids[0]], "scab", "client")
        (new_id,) = teach(service, tinted(tmp_path / "more", [1], 50))

        opened.loc[1, ["label", "plot", "plant_id"]] = ["rust", "North", "7"]
        write_manifest(directory, opened.assign(notes=list("abcdef")))
        service.synchronize_files()
        labels = service.support.labels_by_digest
        assert [labels[photo_ids[0]], labels[photo_ids[1]], labels[new_id]] == ["scab", "rust", RED]

        service.label_photos([photo_ids[1]], "scab", "client")
        write_manifest(directory, opened.assign(notes=list("Abcdef")))
    table = read_manifest(directory)
    assert list(table.notes) == [*"Abcdef", ""]
    assert list(table.loc[1, ["label", "plot", "plant_id"]]) == ["scab", "North", "North/7"]
    assert count_labels(load_model(directory / "model.safetensors").support) == {"scab": 2, RED: 2, GREEN: 3}


def test_what_a_spreadsheet_converts_in_the_manifest_is_no_edit(tmp_path):
    with open_directory(tmp_path / "field", None) as service:
        for seed, label in enumerate(["3-5", "007", "ferrugem-do-café"]):
            photo_id = upload(service, save(texture(seed), tmp_path / "a.jpg", second=100 * seed), plot="01", plant="2")
            service.label_photos([photo_id], label, "client")
        records, table = service.store.records, read_manifest(tmp_path / "field")
        converted = table.assign(
            label=["05-Mar", "7", "ferrugem-do-café"], date="01/05/2024", plot="1", plant_id="01-Feb"
        )
        write_manifest(tmp_path / "field", converted, sep=";", encoding="cp1252")
        service.synchronize_files()
        assert service.store.records == records


def test_a_plant_moves_with_its_edited_plot(directory, tmp_path):
    with open_directory(directory, None) as service:
        photo_id = upload(service, tmp_path / "taught" / RED / "0.png", "diagnose", plot="Nroth", plant="1")
        write_manifest(directory, read_manifest(directory).replace({"plot": {"Nroth": "North"}}))
        service.synchronize_files()
        assert (service.album[photo_id].plot, service.album[photo_id].plant_id) == ("North", "North/1")
        assert_same_model(service.model, enroll_model(support=directory))


def test_a_deleted_row_leaves_the_model_and_returns_with_its_label(directory, tmp_path):
    write_manifest(directory, read_manifest(directory)[:-1])
    with open_directory(directory, None) as service:
        assert (count_labels(service.support), len(read_manifest(directory))) == ({RED: 3, GREEN: 2}, 5)
        upload(service, tmp_path / "taught" / GREEN / "2.png")
        assert count_labels(service.support) == {RED: 3, GREEN: 3}


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda table: table.assign(date="03/04/2025"), "ambiguous"),
        (lambda table: table.drop(columns="path"), "no header row"),
        (lambda table: table.assign(path="gone.jpg"), "not a readable photo"),
    ],
)
def test_a_manifest_that_cannot_be_taken_in_is_backed_up(edit, cause, directory, caplog):
    before = read_manifest(directory)
    write_manifest(directory, edit(before))
    content = (directory / "manifest.csv").read_bytes()
    with open_directory(directory, None) as service:
        assert count_labels(service.support) == {RED: 3, GREEN: 3}
    assert (directory / "earlier/001/manifest.csv").read_bytes() == content
    assert read_manifest(directory).drop(columns="revision").equals(before.drop(columns="revision"))
    assert cause in caplog.text


def test_a_model_of_another_crop_is_refused_and_changes_nothing(directory, tmp_path):
    other = enroll_to_file(tinted(tmp_path / "other", [2, 2], 50), tmp_path / "other.safetensors")
    before = {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
    assert "may be for another crop" in refusal(["serve", other, "--port=0", "--out", directory])
    assert {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()} == before


def test_by_default_each_crop_gets_a_directory_and_a_successor_model_keeps_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = enroll_to_file(tinted(tmp_path / "first", [2, 2]), tmp_path / "first.safetensors")
    second = enroll_to_file(tinted(tmp_path / "second", [2, 2], 50), tmp_path / "second.safetensors")
    save_model(enroll_model(first, tinted(tmp_path / "more", [0, 0, 2], 60)), successor := tmp_path / "successor")
    opened = []
    for number, model_path in enumerate([first, second, successor, second]):
        with ExitStack() as stack:
            service = open_default_directory(stack, model_path, "cpu")
            teach(service, tinted(tmp_path / f"taught{number}", [1], 100 + number))
            opened.append((service.store.directory.name, len(service.support)))
    assert opened == [("field", 5), ("field-2", 5), ("field", 8), ("field-2", 6)]
    with pytest.raises(UnrelatedModelError), open_directory(Path("runs/field"), second):
        pass


def test_a_damaged_store_is_named_and_rebuilt_from_the_manifest(directory):
    expected = load_model(directory / "model.safetensors")
    (directory / STORE_FILE).write_bytes(b"not a database" * 100)
    assert "rebuilds it from manifest.csv" in refusal(["serve", "--port=0", "--out", directory])
    (directory / STORE_FILE).unlink()
    with open_directory(directory, None) as service:
        assert_same_model(service.model, expected)


def test_a_store_of_a_newer_release_is_refused(directory):
    with closing(sqlite3.connect(directory / STORE_FILE)) as connection:
        connection.execute("PRAGMA user_version = 99")
    assert "from a newer chili-meta" in refusal(["serve", "--port=0", "--out", directory])


def test_a_change_that_does_not_fit_on_the_disk_is_refused_whole(directory):
    with open_directory(directory, None) as service:
        records = service.store.records
        ((page_count,),) = service.store.query("PRAGMA page_count")
        service.store.query(f"PRAGMA max_page_count = {page_count}")
        with pytest.raises(UserError, match="disk is full"):
            service.store.apply_action("client", "x" * 10**6, {photo_id: {"label": "scab"} for photo_id in records})
        assert service.store.records == records
        service.store.query("PRAGMA max_page_count = 1000000")
    with open_directory(directory, None) as service:
        assert service.store.records == records


def test_a_picture_that_cannot_be_learned_from_gets_no_label(directory, tmp_path):
    with open_directory(directory, None) as service:
        photo_id = upload(service, save(Image.new("RGB", (64, 64)), tmp_path / "black.png"))
        assert "nearly black" in service.label_photos([photo_id], RED, "client")[photo_id]
        assert service.album[photo_id].label == ""
