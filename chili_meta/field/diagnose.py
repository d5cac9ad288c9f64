"""`chili-meta diagnose`."""

import argparse
from pathlib import Path

import pandas as pd

from chili_meta.data.labels import ANSWER_COLUMNS, column_of
from chili_meta.data.source import SYNTHETIC
from chili_meta.encoders.precision import choose_device, describe_device
from chili_meta.encoders.threads import with_progress
from chili_meta.errors import UserError, bullets, some
from chili_meta.field.options import field_parser
from chili_meta.field.plants import find_photos, listed_columns
from chili_meta.field.sheet import save_overlay, write_contact_sheet
from chili_meta.field.survey import survey
from chili_meta.field.tally import counts_by_class, counts_by_status, given_labels, score
from chili_meta.field.verdicts import COLUMNS as PLANT_COLUMNS
from chili_meta.field.verdicts import verdicts
from chili_meta.model.calibration import CAUTION
from chili_meta.model.diagnoser import MIN_CONFIDENCE, UNKNOWN, Diagnosis
from chili_meta.model.embedder import Embedded, Embedder, stacked
from chili_meta.model.model import Model
from chili_meta.model.new_classes import MAX_COMPARED, possible_classes
from chili_meta.model.saved import load_model
from chili_meta.output.files import OUTPUT_MARK
from chili_meta.output.folder import OutputFolder
from chili_meta.output.tables import write_csv
from chili_meta.runs.layers import model_in

PRINTED_ROWS = 200
ANSWERS, PLANTS, SURVEY, PAGE, OVERLAYS = "diagnoses.csv", "plants.csv", "survey.csv", "diagnoses.html", "grad_cam"
NEW_CLASSES = "possible_classes.csv"


def parse(args: list[str]) -> argparse.Namespace:
    parser = field_parser("diagnose", "Classify photos with an enrolled model.")
    parser.add_argument("model", metavar="MODEL", type=Path, help="a model file, a meta run's folder, or OUT")
    parser.add_argument("photos", metavar="PHOTOS", type=Path, nargs="+", help="photos, or folders of them")
    parser.add_argument("--out", metavar="DIR", type=Path, default="runs/diagnoses", help="the folder for the results")
    parser.add_argument("--grad_cam", action="store_true", help="write an overlay of the evidence for each answer")
    parser.add_argument("--html", action="store_true", help="write a contact sheet")
    parser.add_argument("--by_plant", action="store_true", help="a verdict for each manifest plant_id, or else folder")
    parser.add_argument("--by", metavar="COLUMN", nargs="+", help="each class's share of plants, by manifest columns")
    parser.add_argument("--min_confidence", type=float, default=MIN_CONFIDENCE, help="below it, a photo is ambiguous")
    parser.add_argument("--caution", type=float, default=CAUTION, help="0 to 1: how readily to say 'none of these'")
    parser.add_argument("--float32", action="store_true", help="do not use bf16, which is faster where it is native")
    return parser.parse_intermixed_args(args)


def diagnose(args: list[str]) -> None:
    options = parse(args)
    source, device = model_in(options.model), choose_device(options.device)
    model = load_model(source).to(device)
    plants, notes = find_photos(options.photos, with_ids=bool(options.by_plant or options.by))
    places = listed_columns(options.photos, options.by) if options.by else None
    notes += [f"Model: {source}", describe_device(device), f"Confidence is calibrated on {model.calibration.source}."]
    notes += [f"This model learned from {SYNTHETIC}"] * model.synthetic

    files = OutputFolder(options.out.expanduser(), "diagnose", unrecorded_files, keep_earlier=True)
    with files.writing() as folder:
        labels = given_labels(options.photos, list(plants), model.classes)
        found, learned, groups = look_at(list(plants), labels, model, options)
        write_csv(folder / ANSWERS, diagnosis_table(found, model.classes))
        notes.append(counts_by_status(found))
        notes += score(found, labels, learned, model.classes)
        notes += write_groups(folder / NEW_CLASSES, found, groups)
        tables = {"Answers by class": counts_by_class(found, model.classes)}
        if options.by_plant:
            write_csv(folder / PLANTS, table := verdicts(found, plants, options.min_confidence))
            tables["Plants"] = readable(table)
        if places is not None:
            write_csv(folder / SURVEY, table := survey(found, places, model.classes, options.min_confidence))
            tables["Survey"] = readable(table)
        shown = [row for row, each in enumerate(found) if options.grad_cam and each.status != "unreadable"]
        overlays = {
            row: save_overlay(model, found[row], folder / OVERLAYS, row + 1) for row in with_progress(shown, "Grad-CAM")
        }
        if options.html:
            write_contact_sheet(folder / PAGE, found, overlays, groups, notes, tables)
    for table in [readable(pd.DataFrame(found)[[*ANSWER_COLUMNS, "reason"]]), *tables.values()]:
        print(table.to_string(index=False, max_rows=PRINTED_ROWS), end="\n\n")
    print(*notes, *files.notes, f"Wrote {files.paths[ANSWERS]}.", sep="\n")


def look_at(
    photos: list[Path], labels: dict[Path, str], model: Model, options: argparse.Namespace
) -> tuple[list[Diagnosis], set[int], list[list[int]]]:
    """The diagnoses; the positions of labelled photos that the model learned from, and of each possible class."""
    found, learned = [], set()
    unknown: dict[str, tuple[int, Embedded]] = {}
    answers = model.answers(
        [*photos], Embedder(model.encoder, options.float32), options.min_confidence, options.caution
    )
    for row, answer in enumerate(with_progress(answers, "Diagnosing", len(photos))):
        found.append(answer.diagnosis)
        if answer.photo and photos[row] in labels and (answer.enrolled or model.basis.record.has(answer.photo)):
            learned.add(row)
        if answer.photo and answer.diagnosis.reason == UNKNOWN and len(unknown) < MAX_COMPARED:
            unknown.setdefault(answer.photo.digest, (row, answer.photo))
    if all(diagnosis.status == "unreadable" for diagnosis in found):
        causes = bullets(f"{diagnosis.path}: {diagnosis.reason}" for diagnosis in found)
        raise UserError(f"None of the photos could be read, so nothing is written:{causes}")
    if not unknown:
        return found, learned, []
    rows, embedded = zip(*unknown.values(), strict=True)
    groups = possible_classes(model, stacked([*embedded]).embeddings)
    return found, learned, [[rows[member] for member in group] for group in groups]


def write_groups(path: Path, found: list[Diagnosis], groups: list[list[int]]) -> list[str]:
    """As a table that `enroll` takes once its labels are filled in. Returns a note for each group."""
    if groups:
        rows = [(str(found[row].path), "", number) for number, group in enumerate(groups, 1) for row in group]
        write_csv(path, pd.DataFrame(rows, columns=["path", "label", "possible_class"]))
    return [
        f"Possible new class {number}: {len(group)} photos of no enrolled class resemble each other "
        f"({some((found[row].path for row in group), 3)}). {path.name} lists them."
        for number, group in enumerate(groups, 1)
    ]


def unrecorded_files(out: Path) -> list[Path]:
    """Known by their content."""
    signs = {ANSWERS: ",".join(ANSWER_COLUMNS), PLANTS: ",".join(PLANT_COLUMNS), PAGE: "<title>Diagnoses</title>"}
    files = [
        out / name
        for name, sign in signs.items()
        if (out / name).is_file() and sign.encode() in (out / name).read_bytes()
    ]
    if (mark := out / OVERLAYS / OUTPUT_MARK).exists():
        files += [mark, *(out / OVERLAYS).glob("[0-9][0-9][0-9][0-9]*_*.png")]
    return files


def diagnosis_table(found: list[Diagnosis], classes: list[str]) -> pd.DataFrame:
    """Its `label` column is left blank, for the user's corrections."""
    probabilities = pd.DataFrame([each.probabilities for each in found], columns=classes, dtype=float)
    table = pd.DataFrame(found)[ANSWER_COLUMNS].astype({"path": str, "confidence": float})
    table = table.join(probabilities.rename(columns=column_of)).round(6)
    return table.assign(
        reason=[each.reason for each in found], likely=["; ".join(each.likely) for each in found], label=""
    )


def readable(table: pd.DataFrame) -> pd.DataFrame:
    shares = table.columns.intersection(["confidence", "share", "low", "high"])
    table = table.assign(**{name: table[name].map("{:.0%}".format, na_action="ignore") for name in shares})
    return table.astype(object).fillna("").map(lambda cell: str(cell).encode(errors="backslashreplace").decode())
