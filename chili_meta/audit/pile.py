"""The audit of photos without labels: their copies, and those that cannot be used."""

from pathlib import Path

import pandas as pd

from chili_meta.audit.findings import FORMAT_VERSION, sets_of_copies
from chili_meta.audit.report import Findings, copies_section, left_out_section, pictures_of
from chili_meta.data.catalog import Catalog
from chili_meta.data.collection import Collection, collect, group_photos
from chili_meta.data.folders import UNLABELLED
from chili_meta.data.listing import describe_unused_annotations, list_photos
from chili_meta.data.source import SYNTHETIC
from chili_meta.output.page import Section


def read_unlabelled(root: Path, size: int) -> Collection:
    listing = list_photos(root)
    table = pd.DataFrame({"path": map(str, listing.photos), "label": UNLABELLED})
    notes = listing.notes + describe_unused_annotations(listing.annotations, "they give these photos no class")
    catalog = Catalog(table.assign(plant_id="", split="", problem="", listed_id=False), notes)
    return group_photos(collect(root, catalog, size, skip_bad=True), root)


def pile_findings(collection: Collection) -> Findings:
    return {
        "format_version": FORMAT_VERSION,
        "synthetic": collection.synthetic,
        "photos": len(collection.table),
        "notes": collection.notes,
        "copies": sets_of_copies(collection.table),
        "left_out": collection.left_out[["path", "label", "problem"]].to_dict("records"),
    }


def pile_highlights(found: Findings) -> list[str]:
    return [
        *([SYNTHETIC] if found["synthetic"] else []),
        f"{found['photos']} usable photos. They are not sorted into classes, so only the files are checked.",
        *found["notes"],
        f"Photos with copies: {len(found['copies'])}. Unusable files: {len(found['left_out'])}.",
    ]


def pile_sections(found: Findings, collection: Collection) -> list[Section]:
    advice = "One label is enough for each of these, and `suggest` offers only one."
    return [copies_section("Copies", advice, found["copies"], pictures_of(collection)), left_out_section(found)]
