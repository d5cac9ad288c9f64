"""What summaries, `compare` and a study's report say beside an accuracy, and what their intervals resample."""

import shutil

import pandas as pd
import pytest
from helpers import arguments, results, run, save, tinted
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from chili_meta.analysis.comparison import bootstrap_over_plants
from chili_meta.analysis.figures import Drawing
from chili_meta.cli import main
from chili_meta.study.figures import paper_figures
from chili_meta.study.results import Study

# Gradient ascent makes every epoch worse than the pretrained weights.
ASCENT = ["--optimizer=Adam", "--optimizer.lr=0.03", "--optimizer.maximize=true", "--model.averaged_steps=1"]
ASCENT += ["--pretrain.trainer.max_epochs=8", "--data.val_episodes=10"]


def run_study(root, out, *options):
    main(["study", *arguments("meta", root, out, "--methods", "fomaml", "protonet", *options)[1:]])


def read_table(out, number):
    return pd.read_csv(out / "report" / f"table{number}.csv")


def test_run_that_kept_epoch_0_shows_that_and_its_method(leaves, tmp_path, capsys, monkeypatch):
    titles, render = [], Drawing.render
    monkeypatch.setattr(Drawing, "render", lambda drawing: titles.append(drawing.title) or render(drawing))
    untrained = run("meta", leaves, tmp_path, *ASCENT)
    label = "fomaml on tiny, seed 42, 3-way 2-shot, epoch 0 kept (no meta-training)"
    assert label in capsys.readouterr().out
    assert ["Epoch 0 kept" in title for title in titles if "FOMAML" in title] == 6 * [True]
    events = EventAccumulator(str(untrained)).Reload()
    assert [event.value for event in events.Scalars("kept/epoch")] == [0]
    assert label.encode() in events.Tensors("summary/text_summary")[0].tensor_proto.string_val[0]

    for options in ([], ["--trainer.num_sanity_val_steps=-1"]):
        trained = run("meta", leaves, tmp_path, *ASCENT, "--allow_epoch_0=false", *options)
        assert results(trained)["validation"]["epoch"] > 0
    assert "epoch 0" not in capsys.readouterr().out
    main(["compare", str(untrained), str(trained)])
    printed = capsys.readouterr().out
    assert (printed.count(label), printed.count("fomaml on tiny")) == (1, 2)


@pytest.mark.parametrize(("allow_epoch_0", "expected"), [("true", "1 of 1"), ("false", "0 of 1")])
def test_study_counts_the_runs_that_kept_epoch_0(allow_epoch_0, expected, leaves, tmp_path):
    run_study(leaves, tmp_path, "--seeds=42", *ASCENT, f"--allow_epoch_0={allow_epoch_0}")
    assert list(read_table(tmp_path, 4)["Epoch 0 kept"]) == [expected, expected]
    assert list(read_table(tmp_path, 6)["Epoch 0 kept"]) == [f"{expected} vs {expected}"]
    for name in ("table2.md", "table4.tex", "table6.md", "report.html"):
        assert "Epoch 0 kept" in (tmp_path / "report" / name).read_text()
    for figure in paper_figures(Study.read(tmp_path)):
        assert ("epoch 0 kept" in get_drawn_text(figure.drawing)) == (allow_epoch_0 == "true"), figure.name


def get_drawn_text(drawing):
    drawing.draw(canvas := Figure(layout="constrained"))
    texts = [drawing.title, *(text.get_text() for text in canvas.findobj(Text))]
    return " ".join(" ".join(texts).split())


def test_study_repeats_the_shortcut_warning(tmp_path):
    run_study(tinted(tmp_path / "photos", 3 * [20]), tmp_path / "out", "--seeds=1", "--trainer.max_epochs=0")
    assert "Shortcut: border pixels alone name the class of 100%" in (tmp_path / "out/report/report.html").read_text()


def test_compare_and_study_resample_groups_and_not_plant_ids(leaves, tmp_path, capsys):
    root, out = shutil.copytree(leaves, tmp_path / "photos"), tmp_path / "out"
    for photo in sorted(root.glob("*/*/0.jpg")):  # A copy under a new plant id joins that id to the original's group.
        save(Image.open(photo).resize((80, 80)), photo.parent.with_name(f"copy of {photo.parent.name}") / "0.jpg")
    run_study(root, out, "--seeds=1", "--data.test_episodes=20")
    directories = [next(out.glob(f"*{method}*")) for method in ("protonet", "fomaml")]
    split = pd.read_csv(directories[0] / "split.csv")
    first, second = (pd.read_csv(path / "predictions.csv").dropna().merge(split, "left") for path in directories)
    assert first.plant_id.nunique() > first.group.nunique() == results(directories[0])["test_plants"]
    gain = (second.label == second.predicted).astype(int) - (first.label == first.predicted)
    low, high = bootstrap_over_plants(gain.groupby(first.group).sum(), gain.groupby(first.group).size())
    assert list(read_table(out, 6).loc[0, ["95% low", "95% high"]]) == pytest.approx([100 * low, 100 * high])

    def compare_runs():
        capsys.readouterr()
        main(["compare", *map(str, directories)])
        return capsys.readouterr().out

    expected_text = f"{100 * low:+.1f} to {100 * high:+.1f}"
    assert expected_text in compare_runs()
    # The split.csv of format 1 has no groups, so one run must supply them.
    split.drop(columns="group").to_csv(directories[0] / "split.csv", index=False)
    assert expected_text in compare_runs()
    split.drop(columns="group").to_csv(directories[1] / "split.csv", index=False)
    assert "An interval is not defined, since neither run recorded" in compare_runs()
