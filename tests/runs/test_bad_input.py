import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from helpers import arguments, made, refusal, run

from chili_meta.cli import main
from chili_meta.data.datamodule import LeafDataModule
from chili_meta.encoders import precision
from chili_meta.errors import UserError


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--data.root=nowhere", "There is no folder"),
        ("--data.shot=40", "in train, 'pest' has 24 photos of 8 plants, and needs 2 query photos and, from other"),
        ("--data.queries=7", "in val, 'pest' has 6 photos of 2 plants, and needs 7 query photos"),
        ("--data.way=4", "the photos have 3 classes (healthy, pest, virus) to draw from. Set --data.way 3"),
        ("--method=maml", "no method 'maml'. Choose one of: anil, fomaml, metasgd, protonet, relationnet, ridge"),
        ("--recipe=fast", "no recipe 'fast'"),
        ("--model.backbone=vgg", "no backbone 'vgg'. Choose a timm model, or one of: resnet50plus"),
        ("--pretrain.model.imagenet=true", "Could not get the pretrained weights"),
        ("--data.shot=0", "--data.shot is 0; it must be at least 1"),
        ("--data.shot=ten", "data.shot"),
        ("--data.folds=x", "--data.folds cannot be 'x'. It takes a whole number."),
        ("--model.frozen=3", "--model.frozen cannot be '3'. It takes true or false."),
        ("--model.distance=cosine", "FOMAML: Option 'distance' is not accepted"),
        ("--trainer.callbacks=EarlyStopping", "EarlyStopping: the following arguments are required: monitor"),
        ("--trainer.callbacks=Nothing", "the import path of a class"),
        ("--trainer.precision=17", "one of 64, 32, 16"),
        ("--trainer.max_epochs=null", "--trainer.max_epochs has no value"),
        ("--pretrain.trainer.max_epochs=null", "max_epochs has no value"),
        ("--config={trainer: {max_epochs: }}", "trainer.max_epochs is blank in line 1"),
        ("--config={data: {shot: 2}, data: {way: 2}}", "data is set twice"),
        ("--config={data: {shot: 2, shot: 3}}", "data.shot is set twice"),
        ("--config={data: &loop [*loop]}", "an alias refers to itself"),
        ("--config={data: 5}", "data is 5, but it takes settings"),
        ("--config={data: {root: ~}}", "--data.root cannot be null"),
        ("--config={out: null}", "--out cannot be null"),
        ("--config={model: {init_args: {eps: null}}}", "eps cannot be"),
        ("--data={shot: }", "shot is blank"),
        ("--data.test_episodes=1000000000", "at most 100,000"),
        ("--data.shots=5", "--data.shots"),
        ("--data.test_share=0.9", "together below 1"),
        ("--model.lr=-1", "--model.lr is -1"),
        ("--seed_everything=-1", "SEED"),
        ("--trainer.precision=16-mixed", "32-true or bf16-mixed"),
        ("--trainer.num_nodes=2", "one machine"),
        ("--trainer.devices=0", "--trainer.devices 0"),
        ("--model.frozen=true", "trained whole"),
        ("--model.backbone=hf-hub:someone/model", "no backbone"),
        ("--pretrain.model.backbone=resnet50", "Give BACKBONE"),
        ("--pretrain.model.rate=1", "rate"),
        ("--pretrained=nowhere.ckpt", "There is no checkpoint"),
        ("--config=nowhere.yaml", "Cannot read the configuration"),
    ],
)
def test_bad_input_is_refused_before_any_training(option, message, leaves, tmp_path):
    refused = refusal(arguments("meta", leaves, tmp_path, option))
    assert message in refused
    assert not any(jargon in refused for jargon in ("Union", "<class", "Parser key"))
    assert not list(tmp_path.rglob("*.ckpt"))


@pytest.mark.parametrize(("shot", "queries"), [(40, 2), (2, 7), (1000, 1000)])
def test_an_episode_that_does_not_fit_names_the_largest_that_does(shot, queries, leaves):
    def require(shot, queries):
        LeafDataModule(str(leaves), 64, shot=shot, queries=queries).sampling.require("train", "val", "test")

    with pytest.raises(UserError) as refused:
        require(shot, queries)
    fit = [*map(int, re.search(r"shot (\d+) .* --data.queries (\d+) would fit", str(refused.value)).groups())]
    require(*fit)
    assert fit[1] == min(queries, 6)
    if fit[0] < shot:
        with pytest.raises(UserError):
            require(fit[0] + 1, fit[1])


@pytest.mark.parametrize(
    "args",
    [
        ["--data.novel_classes", "[10, 007, no]"],
        ["--data.novel_classes=10,007,no"],
        ["--data", "{novel_classes: [10, 007, no]}"],
        ["--config", "mine.yaml"],
    ],
)
def test_class_names_that_look_like_numbers_stay_text(args, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine.yaml").write_text("data:\n  novel_classes:\n  - 10\n  - 007\n  - no\n")
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["meta", *args, "--print_config"])
    assert yaml.safe_load(capsys.readouterr().out)["data"]["novel_classes"] == ["10", "007", "no"]


def test_zero_padded_integers_are_decimal_and_class_weight_keys_are_text(tmp_path, capsys):
    path = tmp_path / "mine.yaml"
    path.write_text("seed_everything: 010\nmodel:\n  init_args:\n    class_weights: {007: 2, no: 3}\n")
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["meta", f"--out={tmp_path}", f"--config={path}", "--print_config"])
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["seed_everything"], config["model"]["init_args"]["class_weights"]) == (10, {"007": 2, "no": 3})


@pytest.mark.parametrize("option", ["--model.inner_lr=1e30", "--model.lr=1e30"])
def test_a_loss_that_turns_nan_stops_the_run(option, leaves, tmp_path):
    assert "loss turned NaN" in refusal(arguments("meta", leaves, tmp_path, option))
    assert not list(tmp_path.glob("*fomaml*/*.ckpt"))


def test_the_wrong_checkpoint_is_refused_with_the_cause(leaves, tmp_path):
    good = run("pretrain", leaves, tmp_path) / "model.ckpt"
    (tmp_path / "cut.ckpt").write_bytes(good.read_bytes()[:5000])
    torch.save(torch.load(good) | {"format_version": 99}, tmp_path / "newer.ckpt")
    for options, cause in [
        ([tmp_path / "cut.ckpt"], "is damaged"),
        ([tmp_path / "newer.ckpt"], "newer chili-meta"),
        ([good, "--model.backbone=resnet50"], "backbone tiny"),
    ]:
        assert cause in refusal(arguments("meta", leaves, tmp_path, "--pretrained", *options))
    assert "one from `meta` is needed" in refusal(["test", "--ckpt_path", good])
    assert "--ckpt_path" in refusal(["test"])


def test_help_and_the_board_need_no_torch():
    program = "import sys, chili_meta.cli, chili_meta.runs.board; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("native", [False, True])
def test_bf16_is_used_only_where_it_is_native(native, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: native or including_emulation)
    assert precision.has_native_bf16("cuda") == native


def test_a_card_that_torch_has_no_kernels_for_is_named_with_the_remedy(monkeypatch):
    facts = {
        "is_available": True,
        "get_arch_list": ["sm_75", "sm_90a"],
        "get_device_capability": (6, 0),
        "get_device_name": "P100",
    }
    for name, value in facts.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    assert re.search("cpu.*no kernels for the P100.*cu126", precision.describe_device(precision.choose_device()))
    with pytest.raises(UserError, match="no kernels"):
        precision.choose_device("cuda")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 5))
    assert precision.choose_accelerator("auto") == "cuda"


def test_make_passes_each_variable_as_one_word(tmp_path):
    printed = made(tmp_path, "meta", "DATA=my 'leaves' & `more`", "SHOT=5", "ARGS=--data.way 2")
    assert printed == ["meta", "--data.root", "my 'leaves' & `more`", "--data.shot", "5", "--data.way", "2"]


def test_make_diagnose_takes_one_path_with_spaces_or_a_pattern(tmp_path):
    for name in ("a b", "c.jpg", "d.jpg"):
        (tmp_path / name).touch()
    for photos, expected in [("a b", ["a b"]), ("*.jpg", ["c.jpg", "d.jpg"])]:
        printed = made(tmp_path, "diagnose", f"PHOTOS={tmp_path / photos}", "OUT=my runs")
        assert printed == [
            "diagnose",
            "my runs",
            *(str(tmp_path / name) for name in expected),
            "--out",
            "my runs/diagnoses",
        ]
