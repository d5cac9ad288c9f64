import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import arguments, collect, refusal, save, texture
from PIL import ExifTags, Image

from chili_meta.analysis.probes import border_probe, probe_borders, rank_suspects
from chili_meta.audit import findings
from chili_meta.cli import main
from chili_meta.data.datamodule import LeafDataModule
from chili_meta.encoders.resnet import PaperResNet
from chili_meta.errors import UserError
from chili_meta.runs.summary import opening_summary

CLASSES = ["<img src=x onerror=alert(1)>", "=SUM(1)"]


@pytest.fixture(autouse=True)
def tiny_backbone(monkeypatch):
    monkeypatch.setattr(findings, "BACKBONE", "tiny")


@pytest.fixture
def root(tmp_path):
    """Each class has its own backdrop and day. One photo is under both labels, one is copied and one is broken."""
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAreaInformation] = "the secret field"
    for number in range(80):
        photo = Image.new("RGB", (110, 90), ["white", "brown"][number % 2])
        photo.paste(texture(number), (7, 9))
        path = tmp_path / "photos" / CLASSES[number % 2] / f"{number}.jpg"
        save(photo, path, second=number % 2 * 86_400 + number * 60, exif=exif)
    first, second = (tmp_path / "photos" / name for name in CLASSES)
    shutil.copy(first / "0.jpg", second / "twice.jpg")
    save(Image.open(first / "2.jpg").rotate(180), first / "turned.png")
    (first / "broken.jpg").write_text("no photo")
    return tmp_path / "photos"


def audit(root, *more):
    main(["audit", str(root), f"--out={root.parent / 'audit'}", *more])
    return json.loads((root.parent / "audit/audit.json").read_text())


def test_it_finds_what_was_planted_and_names_stay_text(root, monkeypatch):
    monkeypatch.setattr(PaperResNet, "load_pretrained", lambda self: None)
    found = audit(root)
    names = lambda sets: [[photo["path"].split("/")[1] for photo in copies] for copies in sets]  # noqa: E731
    assert names(found["label_conflicts"]) == [["0.jpg", "twice.jpg"]]
    assert names(found["copies"]) == [["0.jpg", "twice.jpg"], ["2.jpg", "turned.png"]]
    assert names([found["left_out"]]) == [["broken.jpg", "0.jpg", "twice.jpg"]]
    assert [found["classes"][name]["all"] for name in CLASSES] == [{"photos": 40, "plants": n} for n in (39, 40)]
    assert found["shortcuts"]["border"] == {"accuracy": 1, "chance": 0.5, "far_above_chance": True}
    assert (found["shortcuts"]["date"]["far_above_chance"], found["shortcuts"]["camera"]) == (True, None)
    assert len(found["suspects"]) == 80

    page = (root.parent / "audit/audit.html").read_text()
    assert ("<img src=x" in page, "&lt;img src=x" in page, "data:image/jpeg" in page) == (False, True, True)
    assert set(pd.read_csv(root.parent / "audit/manifest.csv").label) == {CLASSES[0], "'=SUM(1)"}
    assert b"secret" in (root / CLASSES[1] / "1.jpg").read_bytes()
    assert not any(b"secret" in path.read_bytes() for path in (root.parent / "audit").iterdir())


def test_the_draft_manifest_gives_the_same_data_and_corrections_survive_another_audit(root):
    before, draft = audit(root), root.parent / "audit/manifest.csv"
    assert "Could not get the pretrained weights" in before["suspects_skipped"]
    shutil.copy(draft, root)
    drafted = collect(root, skip_bad=True)
    assert (drafted.digest, drafted.inferred) == (before["data_digest"], True)
    assert any("groups are inferred" in note for note in drafted.notes)
    draft.write_text("my corrections")
    audit(root)
    assert draft.read_text() == "my corrections"
    assert draft.with_name("manifest-2.csv").read_bytes() == (root / "manifest.csv").read_bytes()


@pytest.mark.parametrize(("name", "support_from"), [("largest_shot", "auto"), ("largest_shot_held_out", "held_out")])
def test_the_largest_shot_is_the_last_that_training_accepts(root, name, support_from):
    shot = audit(root)["episodes"][name]

    def require(shot):
        data = LeafDataModule(str(root), skip_bad=True, way=2, shot=shot, support_from=support_from)
        data.sampling.require("train", "val", "test")

    require(shot)
    with pytest.raises(UserError, match="too few photos"):
        require(shot + 1)


@pytest.mark.parametrize("labels", ["ab", "aab", "aaaaabbbbbc"])
def test_a_set_too_small_to_train_on_is_still_audited(tmp_path, labels):
    for number, label in enumerate(labels):
        save(texture(number), tmp_path / f"photos/{label}/{number}.jpg")
    episodes = audit(tmp_path / "photos")["episodes"]
    assert (episodes["largest_way"], episodes["too_small"]) == (0, sorted(set(labels)))


def test_the_users_folder_is_never_the_output(root):
    assert "never changes" in refusal(["audit", root, "--out", root])


def test_training_names_a_shortcut_only_where_there_is_one(root, leaves, tmp_path):
    assert "border pixels alone name the class of 100%" in opening_summary(LeafDataModule(str(root), skip_bad=True))
    assert "broken.jpg" in refusal(arguments("pretrain", root, tmp_path))
    # Each drawn plant has its own soil, so folds that split plants would find a shortcut here.
    assert border_probe(collect(leaves)).accuracy < 0.5


def test_a_kept_border_probe_is_that_of_its_own_photos_and_labels(leaves):
    collection = collect(leaves)
    corners = [collection.cache.thumbnail(digest)[0, 0, 0] for digest in collection.digests]
    relabelled = replace(
        collection, table=collection.table.assign(label=np.where(corners > np.median(corners), "a", "b"))
    )
    fresh = [probe_borders(each) for each in (collection, relabelled)]
    assert fresh[0].accuracy < fresh[1].accuracy
    assert [border_probe(each) for each in 2 * [collection, relabelled]] == 2 * fresh
    assert "Shortcut" not in opening_summary(LeafDataModule(str(leaves), 64))


def test_swapped_labels_rank_first():
    rng, truth = np.random.default_rng(0), np.arange(240) // 80
    embeddings = 1.5 * rng.normal(size=(3, 32))[truth] + rng.normal(size=(240, 32))
    swapped = rng.choice(240, 12, replace=False)
    labels = np.array(list("abc"))[(truth + np.isin(np.arange(240), swapped)) % 3]
    first = rank_suspects(embeddings, pd.DataFrame({"label": labels, "group": np.arange(240) // 4}))[:12]
    assert set(first.index) == set(swapped)
    assert list(first.looks_like) == ["abc"[index] for index in truth[first.index]]


@pytest.mark.parametrize("folders", [["."], ["2024-05-01", "2024-05-02"], ["unsorted"]])
def test_an_unlabelled_pile_is_checked_for_copies_and_unusable_files(folders, tmp_path):
    for seed in range(4):
        save(texture(seed), tmp_path / "pile" / folders[seed % len(folders)] / f"{seed}.png")
    save(texture(0, (192, 144)), tmp_path / "pile" / folders[0] / "copy.jpg", quality=95)
    (tmp_path / "pile" / folders[0] / "broken.jpg").write_text("no")
    main(["audit", str(tmp_path / "pile"), f"--out={tmp_path / 'out'}"])
    found = json.loads((tmp_path / "out/audit.json").read_text())
    assert (found["photos"], [len(each) for each in found["copies"]], len(found["left_out"])) == (5, [2], 1)
