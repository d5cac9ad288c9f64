"""`chili-meta audit`."""

import argparse
from pathlib import Path

import pandas as pd

from chili_meta.audit.findings import findings
from chili_meta.audit.pile import pile_findings, pile_highlights, pile_sections, read_unlabelled
from chili_meta.audit.report import class_table, highlights, sections
from chili_meta.data.collection import Collection, load_collection, with_every_part
from chili_meta.data.demo import photo_folder
from chili_meta.data.names import PARTS
from chili_meta.data.source import DEMO
from chili_meta.data.split import TEST_SHARE, VAL_SHARE, part_shares
from chili_meta.errors import NoClasses, require_at_least
from chili_meta.output.files import read_json, require_outside, write_bytes, write_json
from chili_meta.output.folder import OutputFolder
from chili_meta.output.overwrite import find_available_path
from chili_meta.output.page import write_page
from chili_meta.output.tables import csv_bytes

IMAGE_SIZE = 224
PAGE, FINDINGS = "audit.html", "audit.json"


def audit(args: list[str]) -> None:
    parser = argparse.ArgumentParser("chili-meta audit", description="Check a folder of photos before training on it.")
    parser.add_argument("data", metavar="DATA", nargs="?", default=DEMO, help="the folder of photos")
    parser.add_argument("--out", type=Path, default="runs/audit", help="the folder for the findings")
    for name, default in [("split_seed", 0), ("val_share", VAL_SHARE), ("test_share", TEST_SHARE), ("queries", 5)]:
        parser.add_argument(f"--data.{name}", dest=name, type=type(default), default=default, help="as in training")
    options = parser.parse_args(args)
    require_at_least(0, "data", split_seed=options.split_seed)
    require_at_least(1, "data", queries=options.queries)
    root, out = photo_folder(options.data), options.out.expanduser()
    require_outside(out, root)

    shares = part_shares(options.val_share, options.test_share)
    try:
        collection = load_collection(root, IMAGE_SIZE, shares, options.split_seed, skip_bad=True)
    except NoClasses:
        collection = read_unlabelled(root, IMAGE_SIZE)
        found = pile_findings(collection)
        counts, lines, parts = [], pile_highlights(found), pile_sections(found, collection)
    else:
        collection = with_every_part(collection, PARTS, shares, options.split_seed, skip_bad=True)
        found = findings(collection, options.queries)
        counts = ["Photos (plants):", class_table(found).to_string(index=False), ""]
        lines, parts = highlights(found), sections(found, collection)
    files = OutputFolder(out, "audit", unrecorded_files)
    with files.writing() as folder:
        write_page(folder / PAGE, f"Audit of {root.resolve().name}", lines, parts)
        write_json(folder / FINDINGS, found)
        draft = write_draft(collection, out)
    print(*counts, *lines, *files.notes, sep="\n")
    print(f"\nOpen {files.paths[PAGE]}. To correct labels or plants, edit {draft} and put it beside the photos.")


def unrecorded_files(out: Path) -> list[Path]:
    ours = read_json(out / FINDINGS, "format_version", "suspects")
    return [path for path in (out / PAGE, out / FINDINGS) if ours and path.exists()]


def write_draft(collection: Collection, out: Path) -> Path:
    """The draft manifest, under a numbered name where the plain one holds something else, such as corrections."""
    table: pd.DataFrame = collection.everything[["path", "label", "plant_id", "given_split"]]
    table = table.rename(columns={"given_split": "split"})
    # The byte order mark tells Excel that the file is UTF-8.
    content = csv_bytes(table if (table.split != "").any() else table.drop(columns="split"), "utf-8-sig")
    path = find_available_path(out / "manifest.csv", lambda path: path.read_bytes() == content)
    write_bytes(path, content)
    return path
