"""`chili-meta suggest`."""

from pathlib import Path

import pandas as pd

from chili_meta.encoders.precision import choose_device, describe_device
from chili_meta.errors import UserError
from chili_meta.field.options import field_parser
from chili_meta.field.pile import read_pile
from chili_meta.field.sheet import small_picture
from chili_meta.field.start import built_in_basis
from chili_meta.model.choosing import choose
from chili_meta.model.saved import load_model
from chili_meta.model.support import Support
from chili_meta.output.folder import OutputFolder, read_record
from chili_meta.output.page import Gallery, Section, Thumbnail, write_page
from chili_meta.output.tables import write_csv
from chili_meta.runs.layers import model_in

TABLE, PAGE = "to_label.csv", "to_label.html"
MAX_COUNT = 500
SIDE = 448


def suggest(args: list[str]) -> None:
    parser = field_parser("suggest", "Choose the photos that are most worth labelling.")
    parser.add_argument("photos", metavar="PHOTOS", type=Path, nargs="+", help="unlabelled photos, or folders of them")
    parser.add_argument("--model", type=Path, help="the model that the labels are for, if there is one yet")
    parser.add_argument("--count", metavar="N", type=int, default=15, help="how many to choose")
    parser.add_argument("--out", metavar="DIR", type=Path, default="runs/to_label", help="the folder for the table")
    options = parser.parse_intermixed_args(args)
    if not 1 <= options.count <= MAX_COUNT:
        raise UserError(f"--count is {options.count}; it must be from 1 to {MAX_COUNT}.")
    model = load_model(model_in(options.model)) if options.model else None
    basis = model.basis if model else built_in_basis()
    print(describe_device(basis.encoder.to(choose_device(options.device)).device))
    pile, files, notes = read_pile(options.photos, basis)
    chosen = [
        files[row].absolute()
        for row in choose(pile, options.count, model.support.labelled if model else Support.empty(), model)
    ]
    if not chosen:
        raise UserError("The model holds all of these photos already, so there is nothing to label.")

    out = OutputFolder(options.out.expanduser(), "suggest", lambda _: [], keep_earlier=True)
    with out.writing() as folder:
        write_csv(folder / TABLE, pd.DataFrame({"path": map(str, chosen), "label": "", "plant_id": ""}))
        write_contact_sheet(folder / PAGE, chosen, model.classes if model else [])
    print(
        *notes,
        *out.notes,
        f"Chose {len(chosen)} of {len(pile)} photos. Look at them in {out.paths[PAGE]}.",
        f"Type their classes in the label column of {out.paths[TABLE]}, and give that table to `enroll`.",
        sep="\n",
    )


def write_contact_sheet(path: Path, photos: list[Path], classes: list[str]) -> None:
    advice = [f"Type each photo's class in the label column of {TABLE}. Leave a row blank if you cannot tell."]
    advice += [f"The model's classes are: {', '.join(classes)}. Any other name becomes a new class."] * bool(classes)
    # The first photo is in the table's second row, under its header.
    pictures = [
        Thumbnail(small_picture(photo, SIDE), [f"Row {row}", photo.name]) for row, photo in enumerate(photos, 2)
    ]
    write_page(
        path,
        "Photos to label",
        advice,
        [Section("The most useful first", galleries=[Gallery("", pictures, large=True)])],
    )


def is_suggested(table: Path) -> bool:
    """Whether a table of labels began as one of ours."""
    return table.is_file() and (table.stem.startswith(Path(TABLE).stem) or "suggest" in read_record(table.parent))
