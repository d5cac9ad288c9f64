"""What the columns of a table of photos mean."""

import re
from pathlib import Path

import pandas as pd

from chili_meta.data.cells import BOOLEANS, is_missing, parse_number
from chili_meta.data.names import map_distinct, name_key, part_named
from chili_meta.errors import UserError, some

VAGUE_PATH = ("id", "name", "idcode")
PATH = (
    *("path", "filepath", "filename", "file", "fname", "relativepath", "imagefilename"),
    *(noun + ending for noun in ("image", "img", "photo", "picture") for ending in ("path", "file", "name", "", "id")),
    *VAGUE_PATH,
)
LABEL = (
    *("label", "labels", "labelname", "class", "classname", "category", "disease", "diseasename", "diagnosis"),
    *("choice", "target", "classid", "labelid"),
)
PLANT = ("plantid", "plant", "treeid", "vineid", "specimenid", "leafid")
SPLIT = ("split", "set", "subset", "partition")
PHOTO_HEADING = re.compile(r"(photo|foto|image|img|picture|gambar)(?!grapher|count|width|height|size|num|no$)")
# The keys that join the tables of a form in ODK, KoboToolbox and Epicollect5.
SUBMISSION_KEY = ("key", "instanceid", "metainstanceid", "uuid", "ec5uuid")
PARENT_KEY = ("parentkey", "parentindex", "ec5parentuuid", "ec5branchowneruuid")
# The two columns of a table in long format.
VARIABLE = ("trait", "traitname", "variable", "observationvariablename", "attribute", "question", "parameter")
VALUE = ("value", "answer", "response")
GROUP_SEPARATOR = re.compile("[/:-]")  # Form tools put a question's group before its name.
MAYBE_PLANT = re.compile(
    r".*plant.*|(leaf|tree|vine|bush|pot|specimen|individual|subject|sample|group)(id|no|nr|num|number|code|tag)?"
)
TICK_WORDS = {"": False} | {word: name == "true" for name, words in BOOLEANS.items() for word in (name, *words)}
MAX_TICK_SPELLINGS = 12
SEVERAL = "\0"  # In place of the label, where a row ticks several classes.


def key(heading: str) -> str:
    return re.sub(r"[\W_]", "", name_key(heading))


def get_field_key(heading: str) -> str:
    """Return the `key` of a heading such as `location/plot` or `location-plot` without its group."""
    group, name = ["", *GROUP_SEPARATOR.split(heading)][-2:]
    return key(heading if key(name) in ("id", "no", "name", "number") and group else name)


def parse_tick(cell: str) -> bool | None:
    """Return the value of a 0/1 or TRUE/FALSE cell, or None for any other cell."""
    number = parse_number(name_key(cell))
    return bool(number) if number in (0, 1) else TICK_WORDS.get(name_key(cell))


def is_tick_column(cells: pd.Series) -> bool:
    """Return whether the numbers in `cells` are all 0 or 1, and at most half of the filled cells are other text."""
    counts = cells[cells != ""].value_counts()
    if len(counts) > MAX_TICK_SPELLINGS:
        return False
    other_cells = [cell for cell in counts.index if parse_tick(cell) is None]
    return all(parse_number(cell) is None for cell in other_cells) and 2 * counts[other_cells].sum() <= counts.sum()


def blank_markers(cells: pd.DataFrame) -> pd.DataFrame:
    """Return `cells` with "" for each marker of a missing value."""
    columns = {
        column: map_distinct(values, lambda cell: "" if is_missing(cell) else cell) for column, values in cells.items()
    }
    return pd.DataFrame(columns, cells.index)


class Columns:
    """Gives out each column once, so that `rest` holds those that nothing has used."""

    def __init__(self, source: Path, header: list[str], cells: pd.DataFrame, photo_columns: list[int]) -> None:
        self.source, self.header, self.keys = source, header, [*map(key, header)]
        self.raw_cells = cells  # A label that resembles a marker can be a class.
        self.rest = blank_markers(cells.drop(columns=photo_columns))
        self.blank = pd.Series("", cells.index, object)
        for meaning, names in [("path", ["path"]), ("label", ["label"]), ("plant_id", PLANT[:2]), ("split", ["split"])]:
            if (count := sum(name in names for name in self.keys)) > 1:
                raise UserError(f"{source} has {count} columns that mean {meaning}. Keep one.")

    def named(self, names: tuple[str, ...]) -> list[int]:
        """Return the columns with these headings in the order of `names`, or else those within a form's group."""
        is_form = not set(self.keys).isdisjoint([*SUBMISSION_KEY, *PARENT_KEY])
        for keys in (self.keys, [*map(get_field_key, self.header)]) if is_form else (self.keys,):
            if columns := [column for name in names for column in self.rest if keys[column] == name]:
                return columns
        return []

    def split(self) -> pd.Series:
        """From a column with such a heading, or from any other that holds nothing but the names of parts."""
        others = [column for column in self.rest if self.keys[column] not in (*LABEL, *PLANT)]
        for column in [*self.named(SPLIT), *others]:
            values = [value for value in self.rest[column].unique() if value]
            enough = any if self.keys[column] in SPLIT else all
            if self.keys[column] == "split" or (values and enough(map(part_named, values))):
                return self.rest.pop(column)
        return self.blank

    def plant(self) -> pd.Series:
        if columns := self.named(PLANT):
            return self.rest.pop(columns[0])
        for column, values in self.rest.items():
            name = self.keys[column]
            if MAYBE_PLANT.fullmatch(name) and ("plant" in name or 1 < values.nunique() < len(values)):
                raise UserError(
                    f"The column '{self.header[column]}' of {self.source} may or may not name each plant. If it does, "
                    "rename it plant_id; if not, add an empty plant_id column."
                )
        return self.blank

    def label(self) -> pd.Series:
        if not (columns := self.named(LABEL)):
            return self.one_hot()
        if self.keys[columns[0]] != "label":
            if len(self.rest[columns].drop_duplicates()) > self.rest[columns].nunique().min():
                raise UserError(
                    f"The columns {some(self.header[column] for column in columns)} of {self.source} could each be "
                    "the class. Rename the right one label."
                )
            columns.sort(key=lambda column: self.rest[column].str.isdecimal().all())  # Names before numbers.
        del self.rest[columns[0]]
        ticks = self.find_ticks()
        heading = self.header[columns[0]]
        choice_columns = [column for column in ticks if re.match(f"{re.escape(heading)}[/.:-]", self.header[column])]
        self.rest = self.rest.drop(columns=choice_columns)
        return self.raw_cells[columns[0]].mask(ticks[choice_columns].sum(axis=1) > 1, SEVERAL)

    def find_ticks(self) -> pd.DataFrame:
        """Return the unused columns of ones and zeros as booleans. Any other text in them counts as a tick."""
        columns = {
            column: map_distinct(values, lambda cell: parse_tick(cell) is not False)
            for column, values in self.rest.items()
            if is_tick_column(values)
        }
        return pd.DataFrame(columns, self.rest.index, dtype=bool)

    def one_hot(self) -> pd.Series:
        """Return the labels from a 0/1 column for each class, such as `rust` or `disease/rust`, or else blanks."""
        ticks = self.find_ticks()
        names = {column: self.header[column] for column in ticks}
        choices = {column: name.rpartition("/") for column, name in names.items()}
        choices = {column: parts for column, parts in choices.items() if get_field_key(parts[0]) in LABEL}
        if choices:
            ticks, names = ticks[list(choices)], {column: parts[2] for column, parts in choices.items()}
        ticks = ticks.loc[:, ticks.any()]
        tick_counts = ticks.sum(axis=1)
        # A row with a missing value is no evidence against class columns, unless blank cells stand for zeros.
        is_complete = (self.rest[ticks.columns] != "").all(axis=1)
        ticked_share = (tick_counts[is_complete] if is_complete.mean() >= 0.5 else tick_counts).gt(0).mean()
        if ticks.empty or (not choices and (ticks.shape[1] < 2 or ticked_share < 0.8)):
            return self.blank
        for column in ticks:
            for row_number, cell in self.rest.pop(column).drop_duplicates().items():
                if parse_tick(cell) is None:
                    raise UserError(
                        f"Row {row_number} of {self.source} has '{cell}' in the class column '{self.header[column]}'. "
                        "Write 1 or 0."
                    )
        labels = ticks.idxmax(axis=1).map(names)
        return labels.where(tick_counts == 1, "").mask(tick_counts > 1, SEVERAL)

    def unused(self) -> pd.DataFrame:
        return self.rest.loc[:, (self.rest != "").any()].rename(columns=self.header.__getitem__)
