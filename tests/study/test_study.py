import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import helpers
import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import REQUIRES_PYTHON_3_14, added_by, refusal, results, save, texture
from PIL import Image
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from chili_meta.cli import main
from chili_meta.data.vocabulary import is_healthy
from chili_meta.study.grid import read_request

SETTINGS = {
    "data": {
        "image_size": 32,
        "batch_size": 16,
        "queries": 2,
        "train_episodes": 2,
        "val_episodes": 1,
        "test_episodes": 6,
    },
    "trainer": {"max_epochs": 2, "accelerator": "cpu", "enable_progress_bar": False},
    "pretrain": {"model": {"imagenet": False, "lr": 3e-3}, "trainer": {"max_epochs": 2}},
}
# timm's own small network, which other processes know too.
GRID = {"seeds": [1, 2, 3], "shots": [1], "backbones": ["test_resnet", "tiny"], "methods": ["fomaml", "protonet"]}
FEWER = ["--seeds", "1", "2", "--backbones", "test_resnet"]


def command(root, out, *more):
    out.parent.mkdir(exist_ok=True)
    (grid := out.parent / "grid.yaml").write_text(yaml.safe_dump(GRID | SETTINGS))
    return ["study", f"--config={grid}", f"--data.root={root}", f"--out={out}", *map(str, more)]


def stamps(out):
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("*/results.json")}


def predictions(out):
    return {path.parent.name: path.read_bytes() for path in out.glob("*/predictions.csv")}


def table(out, number):
    return pd.read_csv(out / "report" / f"table{number}.csv", na_filter=False)


def accuracies(out, method, backbone):
    return np.array([results(path)["accuracy"] for path in sorted(out.glob(f"*-{method}-1shot-{backbone}-*"))])


@pytest.fixture(scope="module")
def studied(leaves, tmp_path_factory):
    out = tmp_path_factory.mktemp("study") / "out"
    main(command(leaves, out))
    return out


@pytest.fixture
def again(studied, tmp_path):
    return shutil.copytree(studied, tmp_path / "out")


def test_the_papers_grid_is_the_default_with_data_and_a_dry_run_writes_nothing(tmp_path, capsys):
    helpers.fill(tmp_path / "photos", [f"{label}/{number}.png" for label in "abc" for number in range(35)])
    main(["study", f"--data.root={tmp_path / 'photos'}", f"--out={tmp_path / 'out'}", "--dry_run"])
    printed = capsys.readouterr().out
    assert "270 meta runs on 70 pretrainings" in printed
    assert "1, 5, 10, all with support_from train" in printed
    assert not (tmp_path / "out").exists()


def test_the_tables_follow_from_the_cells(studied):
    fomaml, protonet = (accuracies(studied, method, "test_resnet") for method in GRID["methods"])
    row = table(studied, 4).iloc[0]
    assert (row.Accuracy, row.Std, row.CV) == pytest.approx(
        100 * np.array([fomaml.mean(), fomaml.std(ddof=1), stats.variation(fomaml, ddof=1)])
    )
    assert row["95% low"] < row.Accuracy < row["95% high"]
    cells = list(studied.glob("*-fomaml-1shot-test_resnet-*"))
    assert row.Control == pytest.approx(100 * np.mean([results(cell)["control_accuracy"] for cell in cells]))
    queries = pd.concat(pd.read_csv(cell / "predictions.csv") for cell in cells).dropna()
    assert row["Called healthy"] == pytest.approx(
        100 * (queries.predicted[queries.label != "healthy"] == "healthy").mean()
    )
    row, expected = table(studied, 6).iloc[0], stats.ttest_rel(fomaml, protonet)
    assert (row.t, row.p, row.Pairs) == pytest.approx((expected.statistic, expected.pvalue, 3))


def test_every_table_and_figure_is_written_in_each_form_and_weights_are_dropped(studied):
    report = studied / "report"
    assert {path.name for path in report.glob("table*")} == {
        f"table{n}.{kind}" for n in "2456" for kind in ("csv", "md", "tex")
    }
    assert r"test\_resnet & 1 & 3 of 3" in (report / "table2.tex").read_text()
    assert len(list(report.glob("figure*.pdf"))) == 7
    assert [np.asarray(Image.open(path)).std() > 10 for path in report.glob("figure*.png")] == 7 * [True]
    page = (report / "report.html").read_text()
    assert (page.count('src="data:image/png'), "SYNTHETIC" in page, ">nan<" in page) == (7, True, False)
    assert len(EventAccumulator(str(report)).Reload().Tags()["images"]) == 7
    assert {results(path.parent)["command"] for path in studied.rglob("model.*")} == {"pretrain"}


def test_only_what_is_new_is_run(again, leaves, tmp_path):
    before = stamps(again)
    main(command(leaves, again, "--seeds", "1,2,4", "--backbones=tiny", "--methods=fomaml"))
    assert stamps(again).items() > before.items()
    assert [name.split("-")[-2] for name in stamps(again).keys() - before] == ["seed4", "seed4"]
    changed, before = shutil.copytree(leaves, tmp_path / "photos"), stamps(again)
    save(texture(0), changed / "pest/plant00/0.jpg")
    main(command(changed, again, "--seeds=1", "--backbones=tiny", "--methods=fomaml"))
    assert len(stamps(again).keys() - before) == 2


def test_a_cell_is_the_run_that_meta_would_make(studied, leaves, tmp_path):
    options = [f"--config={json.dumps(SETTINGS)}", "--model.backbone=tiny", "--data.shot=1", "--seed_everything=3"]
    folder = added_by(["meta", f"--data.root={leaves}", f"--out={tmp_path}", *options], tmp_path)
    assert predictions(tmp_path)[folder.name] == predictions(studied)[folder.name]


def test_a_failed_cell_is_reported_and_missing_and_the_rest_go_on(again, leaves):
    message = refusal(command(leaves, again, "--seeds=1", "--backbones=tiny", "--model.inner_lr=1e30"))
    assert all(text in message for text in ["1 runs failed", "fomaml-1shot-tiny", "NaN or infinite"])
    failed, done = table(again, 4).astype(str).itertuples()
    assert (failed.Seeds, failed.Accuracy, done.Seeds, done.Std) == ("0 of 1", "missing", "1 of 1", "not defined")
    assert list(table(again, 6).iloc[0][["Pairs", "p", "Significant"]]) == [0, "not defined", "not defined"]


@pytest.mark.parametrize("lost", ["*-protonet-*-seed2-*", "*shot*"])
def test_a_part_done_study_is_reported(lost, again):
    for folder in again.glob(lost):
        (folder / "results.json").unlink()
    main(["report", str(again)])
    assert table(again, 6).Pairs[0] == (0 if lost == "*shot*" else 2)
    assert "not run" in (again / "report/report.html").read_text()


def test_a_report_leaves_the_users_files_and_edits_alone_and_clears_its_own(again, leaves):
    mine = {again / "report" / name: name for name in ("table2.xlsx", "figure1_site.png", "table3.csv", "table4.tex")}
    for path, text in mine.items():
        path.write_text(text)
    main(command(leaves, again, "--methods=fomaml"))
    assert {path: path.read_text() for path in mine} == mine
    assert "FOMAML" in (again / "report/table4-2.tex").read_text()
    assert (len(list(again.glob("report/table6*"))), len(list(again.glob("report/events*")))) == (0, 1)


@pytest.mark.parametrize("name", ["results.json", "predictions.csv"])
def test_a_damaged_cell_stops_no_report_and_is_run_again(name, again, studied, leaves, capsys):
    for path in [*again.glob(f"*-protonet-*-seed2-*/{name}"), *again.glob("*/figures/tsne.npz")]:
        path.write_bytes(path.read_bytes()[:300])
    main(["report", str(again)])
    assert (table(again, 6).Pairs[0], "1 damaged" in capsys.readouterr().out) == (2, True)
    main(command(leaves, again))
    assert predictions(again) == predictions(studied)


def test_a_full_disk_keeps_the_resume_point(leaves, tmp_path, monkeypatch):
    replace = Path.replace

    def full(self, target):
        if target.name == "resume.ckpt" and target.exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", full)
    assert "No space left" in refusal(command(leaves, tmp_path / "out", "--seeds=1", "--backbones=tiny"))
    assert len(list(tmp_path.glob("out/*pretrain*/resume.ckpt"))) == 1


def test_folds_pool_every_plant_and_weights_are_kept_on_request(leaves, tmp_path):
    out = tmp_path / "out"
    main(command(leaves, out, "--seeds=1", "--backbones=tiny", "--methods=protonet", "--folds=2", "--keep_weights"))
    assert len(json.loads((out / "study.json").read_text())["plants"]) == 108
    assert table(out, 4).Accuracy[0] == pytest.approx(100 * accuracies(out, "protonet", "tiny").mean())
    assert len(list(out.glob("*protonet*/model.ckpt"))) == 2


def as_process(args):
    return subprocess.Popen([sys.executable, helpers.__file__, *args])


def wait_for(out, pattern, process):
    while not (found := list(out.glob(pattern))):
        assert process.poll() is None
        time.sleep(0.005)
    return found[0]


def test_a_killed_study_resumes_to_the_same_results(studied, leaves, tmp_path):
    args = command(leaves, tmp_path / "out", *FEWER)
    with as_process(args) as process:
        wait_for(tmp_path / "out", "*protonet*/resume.ckpt", process)
        process.kill()
    main(args)
    assert len(predictions(tmp_path / "out")) == 4
    assert predictions(tmp_path / "out").items() <= predictions(studied).items()


@pytest.fixture
def cluster(monkeypatch):
    """Two nodes on loopback, each with a card in name only."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps Ray on 127.0.0.1, also on Linux.
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "num_gpus": 1, "object_store_memory": 10**8, "node_ip_address": "127.0.0.1"}
    nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    nodes.add_node(**node)
    yield nodes.address
    nodes.shutdown()


def writer_of(events):
    """The process id in the name of a TensorBoard file."""
    return int(events.name.split(".")[-2])


@REQUIRES_PYTHON_3_14
def test_on_ray_a_killed_worker_is_replaced_and_the_results_are_the_same(cluster, studied, leaves, tmp_path):
    out = tmp_path / "out"
    with as_process(command(leaves, out, *FEWER, "--ray.address", cluster, "--ray.gpus=0.5")) as process:
        events = wait_for(out, "*fomaml*seed1*/events.*", process)
        os.kill(writer_of(events), signal.SIGKILL)
    assert process.returncode == 0
    assert len(predictions(out)) == 4
    assert predictions(out).items() <= predictions(studied).items()
    assert {writer_of(path) for path in events.parent.glob("events.*")} > {writer_of(events)}


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--seeds=a"], "'a' for seeds"),
        (["--shots=0"], "shots from 1"),
        (["--shots=99"], "too few photos"),
        (["--methods=maml"], "no method 'maml'"),
        (["--backbones", "tiny", "nope"], "no backbone 'nope'"),
        (["--model.speed=1"], "--model.speed"),
        (["--config={data: {shot: 3}}"], "varies data.shot"),
        (["--config={seed: [1]}"], "seed"),
        (["--config={ray: local}"], "ray is 'local', but it takes settings"),
        (["--config={seeds: {first: 1}}"], "for seeds"),
        (["--config={keep_weights: nope}"], "It takes true or false"),
        (["--config={2024: 2}"], "'2024'"),
        (["--ray.gpus=0.5"], "need --ray.address"),
        (["--seeds", *map(str, range(4000))], "over the limit"),
    ],
)
def test_a_grid_that_cannot_run_is_refused_before_any_work(more, cause, leaves, tmp_path):
    assert cause in refusal(command(leaves, tmp_path / "out", *more))
    assert not (tmp_path / "out").exists()


def test_quoted_switches_and_zero_padded_seeds_keep_their_values(tmp_path):
    request = read_request([f"--out={tmp_path}", "--config={keep_weights: 'false', dry_run: 'No', seeds: [010, 09]}"])
    assert (request.grid.keep_weights, request.dry_run, request.grid.seeds) == (False, False, [9, 10])
    assert read_request([f"--out={tmp_path}", "--keep_weights"]).grid.keep_weights


def test_report_needs_a_study_that_it_can_read(tmp_path):
    assert "There is no" in refusal(["report", tmp_path])
    for content, cause in [("{", "damaged"), ('{"format_version": 99}', "newer")]:
        (tmp_path / "study.json").write_text(content)
        assert cause in refusal(["report", tmp_path])


def test_which_names_mean_healthy():
    names = ["Healthy", "Tomato___healthy", "unhealthy", "not healthy", "non-healthy", "virus"]
    assert list(map(is_healthy, names)) == [True, True, False, False, False, False]


@pytest.mark.parametrize("name", ["episode", "study"])
def test_the_notebooks_run_and_draw(name, studied, leaves):
    notebook = nbformat.read(Path(__file__).parents[2] / "notebooks" / f"{name}.ipynb", 4)
    (settings,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    settings.source += f"\nOUT, DATA, BACKBONE, PRETRAINED = {str(studied)!r}, {str(leaves)!r}, 'test_resnet', False"
    nbclient.execute(notebook, kernel_name="python3")
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))
