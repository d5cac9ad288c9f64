"""The audit's findings in words, tables and thumbnails."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from chili_meta.data.collection import Collection
from chili_meta.data.source import SYNTHETIC
from chili_meta.errors import some
from chili_meta.output.page import Gallery, Section, Thumbnail

Findings = dict[str, Any]
Picture = Callable[..., Thumbnail]
CLUES = {"border": "border pixels", "date": "the capture date", "camera": "the camera"}
# The page stays small however many photos there are; audit.json has the full lists.
MOST_SETS, MOST_THUMBNAILS, MOST_SUSPECTS, MOST_ROWS = 20, 6, 30, 200


def highlights(found: Findings) -> list[str]:
    plants = "groups (inferred)" if found["plants_inferred"] else "plants"
    doubted = [photo["path"] for photo in doubtful(found)]
    return [
        *([SYNTHETIC] if found["synthetic"] else []),
        f"{found['photos']} usable photos of {found['plants']} {plants} in {len(found['classes'])} classes.",
        *found["notes"],
        *episode_lines(found["episodes"]),
        f"Photos with copies: {len(found['copies'])}. Filed under several labels: {len(found['label_conflicts'])}.",
        *(shortcut_line(name, probe) for name, probe in found["shortcuts"].items()),
        f"Labels were not checked. {found['suspects_skipped']}"
        if found["suspects_skipped"]
        else f"Photos that look like another class: {len(doubted)}" + (f" ({some(doubted, 3)})." if doubted else "."),
    ]


def doubtful(found: Findings) -> list[dict[str, Any]]:
    return [photo for photo in found["suspects"] if photo["looks_like"] != photo["label"]]


def episode_lines(episodes: Findings) -> list[str]:
    largest = (
        f"Largest episode with {episodes['queries']} queries: {episodes['largest_way']}-way "
        f"{episodes['largest_shot']}-shot ({episodes['largest_shot_held_out']}-shot with support from held-out plants)."
    )
    lines = [largest if episodes["largest_shot"] else f"No episode with {episodes['queries']} queries is possible."]
    if episodes["too_small"]:
        lines.append(f"Too small for any episode, so add plants or remove them: {some(episodes['too_small'], 20)}.")
    return lines


def shortcut_line(name: str, probe: Findings | None) -> str:
    if probe is None:
        return f"From {CLUES[name]} alone: not measured (no variation, or too few plants)."
    verdict = " SHORTCUT: a model can score well without looking at the leaf." if probe["far_above_chance"] else ""
    return f"From {CLUES[name]} alone: {probe['accuracy']:.0%} right, against {probe['chance']:.0%} by chance.{verdict}"


def class_table(found: Findings) -> pd.DataFrame:
    return pd.DataFrame(
        {"class": label} | {part: f"{count['photos']} ({count['plants']})" for part, count in parts.items()}
        for label, parts in found["classes"].items()
    )


def pictures_of(collection: Collection) -> Picture:
    digests = dict(zip(collection.everything.path, collection.everything.digest, strict=True))

    def picture(path: str, *captions: str) -> Thumbnail:
        return Thumbnail(collection.cache.pixels([digests[path]])[0], [path, *captions])

    return picture


def sections(found: Findings, collection: Collection) -> list[Section]:
    picture = pictures_of(collection)
    examples = [
        Gallery(label, [picture(path) for path in photos.drop_duplicates("group").path[:MOST_THUMBNAILS]])
        for label, photos in collection.table.sample(frac=1, random_state=0).groupby("label")
    ]
    conflicts = "Each of these is one photo under several labels. Training leaves them out until one label remains."
    copies = "Copies stay in one part of the split and on one side of every episode, whatever their plant ids."
    return [
        Section("Classes and split", ["Photos, with plants in brackets."], [class_table(found)]),
        shortcuts_section(found, examples[:MOST_SETS]),
        copies_section("Label conflicts", conflicts, found["label_conflicts"], picture),
        copies_section("Copies", copies, found["copies"], picture),
        suspects_section(found, picture),
        left_out_section(found),
    ]


def left_out_section(found: Findings) -> Section:
    return Section("Left out", [shown(found["left_out"], MOST_ROWS)], [pd.DataFrame(found["left_out"][:MOST_ROWS])])


def shown(items: list[Any], most: int) -> str:
    if len(items) <= most:
        return f"Found: {len(items) or 'none'}."
    return f"Found: {len(items)}. The first {most} are shown, and audit.json lists all."


def shortcuts_section(found: Findings, examples: list[Gallery]) -> Section:
    paragraphs = [
        "Each figure is the accuracy of a random forest that sees one clue and is tested on other plants. Chance is "
        "always naming the commonest class. Where a clue is far above chance, test accuracy says little about a new "
        "field: photograph every class in the same places, on the same days and with the same cameras.",
        *(shortcut_line(name, probe) for name, probe in found["shortcuts"].items()),
    ]
    tables = [
        pd.DataFrame.from_dict(found[key], "index")
        .rename(index={"": "unknown"})
        .head(MOST_ROWS)
        .reset_index(names=heading, allow_duplicates=True)
        for key, heading in [("dates", "capture date"), ("cameras", "camera")]
    ]
    return Section("Shortcuts", paragraphs, tables, examples)


def copies_section(title: str, meaning: str, sets: list[list[dict[str, str]]], picture: Picture) -> Section:
    galleries = [
        Gallery(f"{len(copies)} files", [picture(copy["path"], copy["label"]) for copy in copies[:MOST_THUMBNAILS]])
        for copies in sets[:MOST_SETS]
    ]
    return Section(title, [shown(sets, MOST_SETS), *([meaning] if sets else [])], galleries=galleries)


def suspects_section(found: Findings, picture: Picture) -> Section:
    title, doubted = "Likely mislabelled", doubtful(found)
    if found["suspects_skipped"]:
        return Section(title, [found["suspects_skipped"]])
    advice = (
        "These look like another class to a model fitted on other plants, least likely label first. That is a model's "
        "guess: hard photos appear here too, and removing them would flatter the test."
    )
    thumbnails = [
        picture(p["path"], f"labelled {p['label']} ({p['label_probability']:.0%})", f"looks like {p['looks_like']}")
        for p in doubted[:MOST_SUSPECTS]
    ]
    return Section(title, [shown(doubted, MOST_SUSPECTS), advice], galleries=[Gallery("", thumbnails)])
