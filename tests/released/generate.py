"""Writes an archive with a tiny file of every stored format, by running the code of a release.

    git worktree add ../release COMMIT
    PYTHONPATH=../release python tests/released/generate.py tests/released/COMMIT.tar.xz

The archive also holds what that release answered from those files. The photos are synthetic.
"""

import importlib
import importlib.util
import io
import json
import os
import shutil
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

from micro_backbone import register_micro_backbone
from PIL import Image

from chili_meta.cli import main
from chili_meta.data.demo import draw_leaves

METHODS = ("fomaml", "protonet", "relationnet")
SETTINGS = [
    *("--data.root=photos", "--data.image_size=32", "--data.batch_size=16", "--data.queries=2"),
    *("--data.train_episodes=3", "--data.val_episodes=2", "--data.test_episodes=4", "--trainer.max_epochs=2"),
    *("--trainer.accelerator=cpu", "--trainer.precision=32", "--trainer.enable_progress_bar=false"),
    *("--pretrain.model.imagenet=false", "--pretrain.model.lr=1e-2", "--pretrain.trainer.max_epochs=15"),
]
UNNEEDED_FILES = ("events.*", "*.png", "*.pdf", "*.html", "*.tsv", "*.pbtxt", "*.lock", "*.tex")


def write_runs():
    for method in METHODS:
        main(["meta", *SETTINGS, "--model.backbone=micro", "--data.shot=2", f"--method={method}", "--out=runs"])
        (run,) = Path("runs").glob(f"*-{method}-*")
        main(["diagnose", str(run), "new_photos", "--float32", f"--out=answers/{method}"])


def write_study():
    grid = ["--seeds", "1", "2", "--shots", "1", "--backbones", "micro", "--methods", "fomaml", "protonet"]
    main(["study", *SETTINGS, *grid, "--out=study"])
    for pattern in ("*.ckpt", "*.safetensors"):
        for path in Path("study").rglob(pattern):
            path.unlink()


def write_field_directory():
    """Teach, survey, skip and correct on the page, and then add photos to its model file with `enroll`."""
    from chili_meta.web import views
    from chili_meta.web.album import Upload
    from chili_meta.web.command import open_folder

    def upload(path, purpose, **fields):
        (record,) = teacher.album.take([Upload(path.name, io.BytesIO(path.read_bytes()))], purpose, **fields)
        return record.id

    (run,) = Path("runs").glob("*-fomaml-*")
    draw_leaves(Path("start_photos"), plants=2, photos=1, size=40)
    main(["enroll", str(run), "start_photos", "--out=start.safetensors"])
    Path("field").mkdir()
    teacher = open_folder(Path("field"), Path("start.safetensors"), "cpu")
    photos = sorted(Path("new_photos").rglob("*.jpg"))
    for number, path in enumerate(photos[0::3]):
        upload(path, "diagnose", plant=str(number), plot="North")
    teacher.skip(upload(photos[1], "pile"), "first")
    teacher.label([upload(photos[4], "pile")], "healthy", "first")
    teacher.label([upload(photos[7], "teach")], "ferrugem-do-café", "second")
    teacher.name_class("scab")
    Image.open(photos[4]).resize((96, 96)).save(copy := Path("copy.jpg"), quality=95)
    teacher.label([upload(copy, "teach")], "virus", "first")
    teacher.save()
    Path("answers/field.json").write_text(json.dumps(views.state(teacher, "first"), indent=2))
    shutil.copytree(photos[-1].parent, "more/virus")
    main(["enroll", "field/model.safetensors", "more", "--out=field/model.safetensors"])
    for directory in ("more", "start_photos"):
        shutil.rmtree(directory)
    for file in ("copy.jpg", "start.safetensors"):
        Path(file).unlink()


def remove_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def write_archive(archive_path):
    has_page = importlib.util.find_spec("chili_meta.web") is not None
    register_micro_backbone(importlib.import_module(f"chili_meta.{'encoders' if has_page else 'models'}.resnet"))
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as cache, chdir(directory):
        os.environ["CHILI_META_CACHE"] = cache
        draw_leaves(Path("photos"), plants=12, photos=3, size=48)
        draw_leaves(Path("new_photos"), plants=16, photos=1, size=64)
        for path in Path("new_photos").glob("*/plant*"):
            if int(path.name.removeprefix("plant")) < 12:
                shutil.rmtree(path)
        write_runs()
        write_study()
        main(["audit", "photos", "--out=audit"])
        if has_page:
            write_field_directory()
        for pattern in UNNEEDED_FILES:
            for path in Path().rglob(pattern):
                path.unlink()
        with tarfile.open(archive_path, "w:xz") as archive:
            archive.add(".", filter=remove_owner)


if __name__ == "__main__":
    write_archive(Path(sys.argv[1]).absolute())
