"""Seconds and peak memory of the other commands, each from a cold process. Give small and large inputs.

Each run is enrolled on each support, and the last of those models is exported and diagnoses the photos.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from chili_meta.data.listing import list_files

FEW_PHOTOS = 200
# What people write without this package: full decoding, then eager float32, one photo at a time.
LOOP = """
import sys, torch, torchvision
from PIL import Image
from torchvision.transforms import functional as F
network = torchvision.models.resnet50().eval()
with torch.inference_mode():
    for path in sys.argv[1:]:
        network(F.to_tensor(F.resize(Image.open(path).convert("RGB"), [224, 224]))[None])
"""


def timed(name, *args, program=("-m", "chili_meta"), cache=None):
    """With an empty cache, unless one is named. Returns the seconds."""
    os.sync()  # Or the writing of files that were just copied would take its share of the cores.
    with tempfile.TemporaryDirectory() as empty:
        command, start = [sys.executable, *program, *map(str, args)], time.perf_counter()
        environment = os.environ | {"CHILI_META_CACHE": str(cache or empty)}
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{name} failed.")
    print(f"| {name} | {seconds:.1f} s | {usage.ru_maxrss * 1024 / 1e9:.2f} GB |", flush=True)
    return seconds


def time_field_commands(run, supports, photos, out):
    model = out / "model"
    for support in supports:
        timed(f"enroll {run.name}, {support.name}", "enroll", run, support, "--out", model)
    timed(f"export {run.name}", "export", model, "--out", out / "model.onnx")
    for count in sorted({len(photos[:most]) for most in (1, FEW_PHOTOS, None)} - {0}):
        timed(f"diagnose {run.name}, {count} photos", "diagnose", model, *photos[:count], "--out", out)


def time_overhead(data, out):
    """Runs so small that little is left but start-up, enrolment, figures and checkpoints."""
    shared = [f"--data.root={data}", f"--out={out / 'runs'}", "--data.image_size=32", "--trainer.max_epochs=1"]
    shared += ["--trainer.enable_progress_bar=false"]
    timed(f"pretrain {data.name}, 1 epoch at 32 pixels", "pretrain", *shared, cache=out / "cache")
    episodes = [f"--data.{name}=1" for name in ("shot", "train_episodes", "val_episodes", "test_episodes")]
    for repeat in range(1, 6):
        own = ["--pretrain.trainer.max_epochs=1", f"--model.lr={repeat}e-5"]  # So that no run is reused.
        timed(f"meta {data.name}, 1 episode at 32 pixels", "meta", *shared, *episodes, *own, cache=out / "cache")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, what in [
        ("audit", "folders of labelled photos"),
        ("meta", "folders of labelled photos, for a run's time beside its steps"),
        ("report", "studies, whose reports are written again"),
        ("test", "meta runs"),
        ("enroll", "meta runs"),
        ("support", "folders of labelled photos to enroll"),
        ("photos", "folders of JPEGs to diagnose"),
    ]:
        parser.add_argument(f"--{name}", type=Path, nargs="+", default=[], help=what)
    args = parser.parse_args()
    if args.enroll and not args.support:
        parser.error("--enroll needs --support")
    photos = [root / file for root in args.photos for file in list_files(root) if file.suffix.lower() == ".jpg"]
    timed("--help", "--help")
    with tempfile.TemporaryDirectory() as folder:
        for data in args.audit:
            timed(f"audit {data.name}", "audit", data, "--out", folder)
        for data in args.meta:
            time_overhead(data, Path(folder))
        for study in args.report:
            timed(f"report {study.name}", "report", study)
        for run in args.test:
            for episodes in (50, 600):
                options = ["--out", folder, f"--data.test_episodes={episodes}", "--trainer.enable_progress_bar=false"]
                timed(f"test {run.name}, {episodes} episodes", "test", "--ckpt_path", run, *options)
        for run in args.enroll:
            time_field_commands(run, args.support, photos, Path(folder))
    if photos:
        timed(f"Pillow and eager float32, first {FEW_PHOTOS} photos", *photos[:FEW_PHOTOS], program=("-c", LOOP))


if __name__ == "__main__":
    main()
