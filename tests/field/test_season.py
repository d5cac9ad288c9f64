"""From a few labelled photos to answers, with no checkpoint: enrolling, correcting, adding and suggesting."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import REQUIRES_PYTHON_3_14, TINTS, made, refusal, save, texture, tinted
from PIL import Image

from chili_meta.api import assess, enroll_model, load_model
from chili_meta.cli import main
from chili_meta.data.cache import decode_photo
from chili_meta.encoders.attention import AttentionEncoder
from chili_meta.model.diagnoser import AMBIGUOUS, UNFAMILIAR, UNKNOWN
from chili_meta.output.tables import from_text

RED, GREEN, BLUE, YELLOW = TINTS


def command(*args):
    main(list(map(str, args)))


def answers(model, photos, out):
    command("diagnose", model, photos, "--out", out)
    table = pd.read_csv(out / "diagnoses.csv", dtype=str, na_filter=False)
    return table.assign(truth=table.path.map(lambda path: Path(path).parent.name), guess=table.predicted.map(from_text))


def right(table):
    return (table.guess == table.truth).mean()


def list_added_labels(model, support):
    before, after = load_model(model).support.labels_by_digest, enroll_model(model, support).support.labels_by_digest
    return sorted(after[digest] for digest in after.keys() - before.keys())


@pytest.fixture
def model(tmp_path):
    command("enroll", tinted(tmp_path / "support", 3 * [5]), "--out", tmp_path / "model")
    shutil.rmtree(tmp_path / "support")
    return tmp_path / "model"


def test_her_season_enroll_diagnose_correct_and_add_a_class(model, tmp_path, capsys):
    # Later in the season the red class looks different, and a fourth appears.
    field, later = tinted(tmp_path / "field", 3 * [6], 100), tinted(tmp_path / "later", 4 * [6], 200)
    for folder, first in [(field, 300), (later, 400)]:
        for seed in range(first, first + 8):
            save(
                Image.blend(texture(seed), Image.new("RGB", (96, 72), (40, 170, 190)), 0.7),
                folder / RED / f"{seed}.png",
            )
    accuracies = [right(answers(model, later, tmp_path / "check"))]

    table = answers(model, field, tmp_path / "answers")
    assert "Against their own labels, 18 of 26 photos are right" in capsys.readouterr().out
    table.assign(label=table.truth.where(table.truth != table.guess, "")).drop(columns=["truth", "guess"]).to_csv(
        tmp_path / "answers/diagnoses.csv", index=False
    )
    command("enroll", model, tmp_path / "answers/diagnoses.csv", "--out", model)
    printed = capsys.readouterr().out
    assert "8 photos are new to the model" in printed
    assert "On the same 23 photos, the model that it started from had 65% right and this one has 100%" in printed
    assert right(answers(model, field, tmp_path / "answers")) == 1
    accuracies.append(right(answers(model, later, tmp_path / "check")))

    command("enroll", model, tinted(tmp_path / "more", [0, 0, 0, 5], 500), "--out", model)
    accuracies.append(right(answers(model, later, tmp_path / "check")))
    assert accuracies[0] == 18 / 32 < accuracies[1] == 26 / 32 < accuracies[2]


def test_one_photo_a_class_is_enough_and_is_said_to_be_too_few_to_tell(tmp_path):
    model = enroll_model(support=tinted(tmp_path / "support", [1, 1, 2]))
    photos = sorted(tinted(tmp_path / "asked", 3 * [2], 100).rglob("*.png"))
    found = model.diagnose(path.read_bytes() for path in photos)
    assert [each.predicted for each in found] == [path.parent.name for path in photos]
    assert found == [each._replace(path=None) for each in model.diagnose(photos)]
    assert assess(model).accuracy is None
    assert all(text in "\n".join(assess(model).lines()) for text in ("too few photos to tell", "needed most for"))


def test_only_a_class_that_lacks_photos_is_said_to_need_them(model, tmp_path):
    assert not any("needed" in note for note in assess(load_model(model)).notes)
    more = enroll_model(model, tinted(tmp_path / "more", [0, 0, 0, 2], 100))
    assert f"Photos of more plants are needed most for: {YELLOW}." in assess(more).notes


def test_a_photo_given_again_or_resized_takes_its_new_label_and_a_class_can_go(model, tmp_path):
    photo = tinted(tmp_path / "again", [1]) / RED / "0.png"
    save(Image.open(photo).resize((192, 144)), tmp_path / "corrected" / GREEN.upper() / "copy.jpg", quality=95)
    command("enroll", model, tmp_path / "corrected", "--out", model)
    assert load_model(model).support.table.label.value_counts().to_dict() == {GREEN: 7, BLUE: 5, RED: 4}
    assert load_model(model).add([photo], [BLUE]).diagnose(photo)[0][1:4] == (BLUE, 1, "ok")

    assert "no class rust" in refusal(["enroll", model, "--remove", "rust", "--out", model])
    command("enroll", model, "--remove", RED, "--out", model)
    assert load_model(model).classes == [BLUE, GREEN]
    assert any(RED in load_model(path).classes for path in tmp_path.glob("model-earlier*"))
    assert "2 or more classes" in refusal(["enroll", model, "--remove", GREEN, "--out", model])


@pytest.mark.parametrize("saved_as", ["csv", "semicolons", "xlsx"])
def test_guesses_are_labels_only_if_she_says_so_and_an_overwritten_answer_is_hers(
    saved_as, model, tmp_path, monkeypatch
):
    tinted(tmp_path / "field", 3 * [2], 100)
    monkeypatch.chdir(tmp_path)
    command("diagnose", model, "field", "--out", "runs/answers", "--min_confidence", 0, "--caution", 0)
    monkeypatch.chdir(tmp_path.parent)
    path = tmp_path / "runs/answers/diagnoses.csv"
    assert "--accept ok" in refusal(["enroll", model, path, "--out", model])
    assert len(enroll_model(model, path, accept="all").support) == 21

    table = pd.read_csv(path)
    table.loc[0, "predicted"] = "rust"
    if saved_as == "xlsx":
        table.to_excel(path := path.with_suffix(".xlsx"), index=False)
    else:
        table.to_csv(path, index=False, **({"sep": ";", "decimal": ","} if saved_as == "semicolons" else {}))
    assert list_added_labels(model, path) == ["rust"]


def test_a_folder_of_unsorted_photos_is_no_class_but_one_named_for_a_disease_is(model, tmp_path):
    for name in ("my phone", "leaf rust"):
        save(texture(900), tmp_path / name / "0.png")
    assert "not sorted into classes" in refusal(["enroll", model, tmp_path / "my phone", "--out", model])
    assert "leaf rust" in enroll_model(model, tmp_path / "leaf rust").classes


@pytest.mark.parametrize(
    ("paths", "classes"),
    [
        ([f"{GREEN}/1/a.png", f"{GREEN}/2/a.png"], [GREEN, GREEN]),
        (["kuning/plant 1/a.png", "kuning/plant 2/a.png"], ["kuning", "kuning"]),
        (["unzipped/rust/a.png", "unzipped/scab/a.png"], ["rust", "scab"]),
    ],
)
def test_the_plant_folders_of_one_added_class_are_not_classes(paths, classes, model, tmp_path):
    for seed, path in enumerate(paths, 900):
        save(texture(seed), tmp_path / "more" / path)
    assert list_added_labels(model, tmp_path / "more") == classes


def test_all_commands_share_one_pass_of_the_network_for_each_photo(tmp_path, monkeypatch):
    passes, feature_maps = [], AttentionEncoder.feature_maps
    monkeypatch.setattr(
        AttentionEncoder, "feature_maps", lambda self, p: passes.append(len(p)) or feature_maps(self, p)
    )
    photos = tinted(tmp_path / "photos", 3 * [3], 7000)
    command("suggest", photos, "--out", tmp_path / "ask")
    for name in ("first", "second"):
        command("enroll", photos, "--out", tmp_path / name)
        command("diagnose", tmp_path / name, photos, "--out", tmp_path / "answers")
    assert sum(passes) == 9


def test_suggest_covers_every_class_skips_copies_and_its_table_goes_to_enroll(tmp_path, capsys):
    pile = tinted(tmp_path / "pile", [16, 8, 4, 2])
    for photo in sorted(pile.rglob("*.png")):
        save(Image.open(photo).resize((192, 144)), photo.with_suffix(".jpg"), quality=95)
    (pile / "broken.jpg").write_text("no")

    def suggested(*more):
        command("suggest", pile, "--out", tmp_path / "ask", *more)
        return pd.read_csv(tmp_path / "ask/to_label.csv")

    table = suggested("--count", 8)
    assert table.equals(suggested("--count", 8))
    assert (list(table.columns), table.label.isna().all()) == (["path", "label", "plant_id"], True)
    labels = table.path.map(lambda path: Path(path).parent.name)
    assert set(labels) == set(TINTS)
    table.assign(label=labels[:7]).to_csv(tmp_path / "ask/to_label.csv", index=False)
    command("enroll", tmp_path / "ask/to_label.csv", "--out", tmp_path / "model")
    assert "likely to be higher" in capsys.readouterr().out

    rest = suggested("--model", tmp_path / "model", "--count", 100)
    leaves = pd.concat([table[:7], rest]).path.str[:-4]
    assert (len(leaves), leaves.nunique()) == (30, 30)


def test_guessed_labels_are_kept_apart_and_strangers_get_none(model, tmp_path):
    pile = tinted(tmp_path / "pile", [20, 5, 5, 10], 100)
    before, after = load_model(model), enroll_model(model, unlabelled=pile)
    guesses = after.support.unlabelled.table.assign(truth=[path.parent.name for path in sorted(pile.rglob("*.png"))])
    guessed = guesses[guesses.guess != ""]
    assert (len(guessed) >= 15, list(guessed.guess)) == (True, list(guessed.truth))
    assert after.left_out.equals(before.left_out)
    assert not after.head.weight.equal(before.head.weight)
    relabelled = after.add([pile / RED / "0.png"], [GREEN])
    assert (len(relabelled.support), len(relabelled.support.labelled)) == (55, 16)


def test_a_class_that_was_never_enrolled_is_unsure_and_shown_as_a_group(tmp_path, capsys):
    command("enroll", tinted(tmp_path / "support", 3 * [10]), "--out", tmp_path / "model")
    field = tinted(tmp_path / "field", 4 * [8], 100)
    command("diagnose", tmp_path / "model", field, "--out", tmp_path / "answers", "--html")
    table = pd.read_csv(tmp_path / "answers/diagnoses.csv")
    new = table.path.str.contains(f"/{YELLOW}/")
    assert (set(table.status[new]), (table.status[~new] == "ok").mean() > 0.8) == ({"unsure"}, True)
    assert "and 0 of them got an ok answer" in capsys.readouterr().out


@REQUIRES_PYTHON_3_14
def test_onnx_gives_the_same_verdicts(model, tmp_path):
    import onnxruntime

    photos = [*sorted(tinted(tmp_path / "field", 4 * [6], 100, strength=0.5).rglob("*.png"))]
    photos.append(save(Image.new("RGB", (99, 99), "white"), tmp_path / "wall.png"))
    command("export", model, "--out", tmp_path / "model.onnx")
    pixels = np.stack([decode_photo(path.read_bytes(), 64)[0] for path in photos]).transpose(0, 3, 1, 2)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    probabilities, unfamiliarity = session.run(None, {"photos": pixels / np.float32(255)})
    checks = [unfamiliarity > 2, unfamiliarity > 1, probabilities.max(1) < 0.7]
    reasons = [each.reason for each in load_model(model).diagnose(photos, float32=True)]
    assert list(np.select(checks, [UNFAMILIAR, UNKNOWN, AMBIGUOUS], "")) == reasons
    assert {"", UNKNOWN} <= set(reasons)


def test_the_survey_counts_plants_by_a_manifests_own_columns(model, tmp_path):
    field = tinted(tmp_path / "field", [4, 2], 100)
    rows = [f"{RED}/0.png,1,A", f"{RED}/1.png,1,A", f"{RED}/2.png,2,a", f"{GREEN}/0.png,3,A", "gone.png,4,A"]
    (field / "manifest.csv").write_text(
        "\n".join(["path,plant_id,Plot", *rows, f"{GREEN}/1.png,5,B", f"{RED}/3.png,5,B"])
    )
    options = ["--out", tmp_path / "answers", "--min_confidence", 0, "--caution", 0]
    command("diagnose", model, field, "--by", "plot", *options)
    table = pd.read_csv(tmp_path / "answers/survey.csv", index_col=["plot", "class"])
    assert list(table.loc["A", f"'{RED}"]) == pytest.approx([2, 3, 1, 2 / 3, 0.1396, 0.9825], abs=1e-4)
    assert list(table.loc["B", GREEN][:3]) == [0, 0, 1]
    assert "The columns that there are: Plot" in refusal(["diagnose", model, field, "--by", "farm", *options])


def test_a_file_of_the_wrong_kind_is_called_what_it_is(model, tmp_path):
    photo, table = save(texture(0), tmp_path / "leaf.jpg"), tmp_path / "labels.csv"
    table.write_text("path,label\nleaf.jpg,rust\n")
    for args, message in [
        (["diagnose", photo, photo], "is a photo, not an enrolled model"),
        (["export", table, "--out", tmp_path / "a.onnx"], "is a table, not an enrolled model"),
        (["enroll", table, tmp_path, "--out", model], "is a table, not a model or a checkpoint"),
        (["enroll", model, photo, "--out", model], "is a photo. SUPPORT is"),
        (["test", "--ckpt_path", model], "is an enrolled model, not a checkpoint"),
        (["diagnose", model, photo, "--device", "tpu"], "The device tpu cannot be used"),
    ]:
        assert message in refusal(args)


def test_the_python_interface_needs_no_lightning_without_a_checkpoint(model, tmp_path):
    program = (
        "import sys; from chili_meta.api import *; "
        "enroll_model(sys.argv[1], sys.argv[2]).diagnose(b''); sys.exit('lightning' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, model, tinted(tmp_path / "more", [1, 1], 50)], check=True)


def test_make_diagnose_uses_the_model_of_make_enroll(tmp_path):
    def printed(*args):
        return made(tmp_path, *args, f"OUT={tmp_path}/my runs")

    main(printed("enroll", f"SUPPORT={tinted(tmp_path / 'first ones', [2, 2])}"))
    main(printed("enroll", f"MORE={tinted(tmp_path / 'more', [0, 0, 2], 50)}"))
    main(printed("diagnose", f"PHOTOS={tmp_path / 'more'}"))
    assert list(pd.read_csv(tmp_path / "my runs/diagnoses/diagnoses.csv").columns[4:7]) == [
        BLUE,
        f"'{RED}",
        "status (class)",
    ]
