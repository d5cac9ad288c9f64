"""`chili-meta enroll`."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

from chili_meta.data.collection import CONFLICT, Collection
from chili_meta.data.groups import INFERRED_ID
from chili_meta.data.labels import Accept
from chili_meta.encoders.precision import choose_device, describe_device
from chili_meta.errors import UserError, some
from chili_meta.field.assessment import assess, changes
from chili_meta.field.options import field_parser
from chili_meta.field.pile import read_pile
from chili_meta.field.start import open_start
from chili_meta.field.suggest import is_suggested
from chili_meta.field.support_reader import read_support
from chili_meta.model.model import Model, embed_collection, fit_model
from chili_meta.model.saved import load_model, save_model
from chili_meta.model.support import Support
from chili_meta.model.support_update import SupportUpdate, update_support
from chili_meta.output.files import lock_file
from chili_meta.output.kinds import A_CHECKPOINT, A_MODEL, kind_of
from chili_meta.output.overwrite import require_replaceable
from chili_meta.process import return_freed_memory
from chili_meta.runs.layers import LAST_MODEL, model_in, remember_model

PathName = str | Path


def parse(args: list[str]) -> argparse.Namespace:
    parser = field_parser("enroll", "Make a model from labelled photos, or teach a model more.")
    parser.add_argument("start", metavar="START", nargs="?", help="a model to add to, or a checkpoint, run or OUT")
    parser.add_argument("support", metavar="SUPPORT", nargs="?", help="photos in class folders, or a table of labels")
    parser.add_argument("--out", metavar="MODEL", type=Path, required=True, help="the file to write")
    parser.add_argument("--add", action="store_true", help="add to the model of START, or else to that in --out")
    parser.add_argument("--unlabelled", metavar="PHOTOS", nargs="+", default=[], help="also learn from these")
    parser.add_argument("--remove", metavar="CLASS", nargs="+", default=[], help="forget these classes")
    parser.add_argument("--accept", choices=["ok", "all"], help="take these answers of a diagnoses.csv as labels too")
    parser.add_argument("--remember", metavar="OUT", type=Path, help="make it the model that `diagnose OUT` uses")
    parser.add_argument("--data.skip_bad", dest="skip_bad", choices=["true", "false"], help="leave out unusable photos")
    options = parser.parse_intermixed_args(args)
    if options.start is None:
        parser.error("name SUPPORT, the folder or the table of your labelled photos")
    if options.support is None and not is_a_start(Path(options.start).expanduser()):
        options.start, options.support = None, options.start
    return options


def is_a_start(path: Path) -> bool:
    return (path / LAST_MODEL).exists() or (path.is_file() and kind_of(path) in (A_MODEL, A_CHECKPOINT, None))


def enroll(args: list[str]) -> None:
    options = parse(args)
    out = options.out.expanduser()
    require_replaceable(out, A_MODEL)
    report: list[str] = []  # Printed once the model is safe on disk.
    # START is resolved and read under the lock, or the second of two commands would lose the first one's photos.
    with lock_file(out):
        start = load_model_to_extend(options.start, out) if options.add else options.start
        chosen = {name: getattr(options, name) for name in ("unlabelled", "remove", "accept", "device")}
        model = enroll_model(start, options.support, options.skip_bad == "true", report.append, **chosen)
        return_freed_memory()
        if backup := save_model(model, out):
            report.append(f"{out} held labels or an encoder that the new model lacks, so it is kept as {backup.name}.")
        if options.remember:
            remember_model(out, options.remember.expanduser())
    print(*report, f"Wrote {options.out}.", sep="\n")


def load_model_to_extend(start: str | None, out: Path) -> Model:
    """Return the model that `--add` extends: that of `start`, or without `start` the file `out`."""
    if start is not None:
        return load_model(model_in(Path(start)))
    if not out.exists():
        raise UserError(f"--add needs a model to add to. Name it before SUPPORT, since --out {out} does not exist yet.")
    return load_model(out)


def enroll_model(
    start: PathName | Model | None = None,
    support: PathName | None = None,
    skip_bad: bool = False,
    say: Callable[[str], None] = lambda line: None,
    *,
    unlabelled: PathName | Sequence[PathName] = (),
    remove: Sequence[str] = (),
    accept: Accept = None,
    device: str = "auto",
) -> Model:
    """A model of the labelled photos in `support`, which is a folder or a table. It comes on the CPU.

    It starts from the built-in encoder, or from that of a checkpoint. Given a model in place of the checkpoint, it
    adds to that one. `say` is told what was found, and how accurate the model is.
    """
    opened = open_start(start)
    earlier, basis = (opened, opened.basis) if isinstance(opened, Model) else (None, opened)
    piles = [unlabelled] if isinstance(unlabelled, str | Path) else list(unlabelled)
    if support is None and not (earlier and (piles or remove)):
        raise UserError("Name SUPPORT, the folder or the table of your labelled photos.")
    home = basis.encoder.device
    say(describe_device(basis.encoder.to(choose_device(device)).device))

    if support is None:
        photos = merge_support(earlier, Support.empty(), remove).support
    else:
        path, size = Path(support).expanduser(), basis.encoder.spec.image_size
        collection = read_support(path, size, skip_bad, accept, earlier.classes if earlier else [])
        if not earlier:
            require_two_classes(collection, path)
        new = embed_collection(basis, collection).with_columns(suggested=is_suggested(path))
        photos, conflicts = merge_support(earlier, new, remove)
        collection = collection.without(collection.table.digest.isin(conflicts), f"one photo is {CONFLICT}")
        say("\n".join([f"Photos: {counts_in(collection)}", *collection.notes, *describe_inferred_plants(photos)]))
        if collection.table.empty:
            raise UserError(f"Every photo in {path} is {CONFLICT}, as a copy. Keep each photo in one class.")
        if not earlier:
            require_two_classes(collection, path)
        del new
    if piles:
        pile, _, notes = read_pile([Path(each) for each in piles], basis)
        photos = photos.with_unlabelled(pile)
        say("\n".join([f"Unlabelled photos: {len(pile)}", *notes]))
        del pile
        return_freed_memory()

    basis.encoder.to(home)
    model = fit_model(basis, photos)
    say("\n".join([*(changes(earlier, model) if earlier else []), "", *assess(model, earlier).lines(), ""]))
    return model


def merge_support(earlier: Model | None, new: Support, removed_classes: Sequence[str]) -> SupportUpdate:
    if earlier is None:
        return update_support(Support.empty(), new, removed_classes=removed_classes)
    return earlier.merge_support(new, removed_classes=removed_classes)


def describe_inferred_plants(support: Support) -> list[str]:
    table = support.labelled.table
    inferred = table.plant[table.plant.str.fullmatch(INFERRED_ID)]
    if inferred.empty:
        return []
    return [
        f"{len(inferred)} of the model's photos have no plant id, so {inferred.nunique()} plants are inferred from "
        "copies, versions and EXIF bursts. The accuracy may be too high if other photos show one plant: give ids if "
        "you have them."
    ]


def counts_in(collection: Collection) -> str:
    counts = collection.table.label.value_counts().reindex(collection.classes, fill_value=0)
    return some([f"{name} ({count})" for name, count in counts.items()], 20)


def require_two_classes(collection: Collection, path: Path) -> None:
    if len(collection.classes) < 2 or set(collection.classes) - set(collection.table.label):
        raise UserError(
            f"Enrolling needs 2 or more classes, each with a usable photo. {path} has: {counts_in(collection)}."
        )
