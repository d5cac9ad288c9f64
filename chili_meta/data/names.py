"""Names as people type them."""

import re
import unicodedata
from collections.abc import Callable

import pandas as pd

INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\u200b\u200e\u200f\ufeff]")
PARTS = ("train", "val", "test")
# In English, Indonesian, Spanish and Portuguese.
PART_NAMES = {
    **dict.fromkeys(["train", "training", "latih", "entrenamiento", "treino"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "validasi", "validación", "validação"], "val"),
    **dict.fromkeys(["test", "testing", "uji", "prueba", "teste"], "test"),
}
CONTAINER = "(?:data|dataset|set|split|dir|folder|images?|imgs?|jpegimages|photos?|pictures|pics|files)"
NO_LABEL = re.compile("no ?labels?|(?:un|non |not )labell?ed|unsorted|unclassified|to (?:label|sort)")


def tidy(name: str) -> str:
    """Without stray spaces and invisible characters, and with accents in one form."""
    if name.isascii() and name.isprintable():  # The fast path for large tables.
        return " ".join(name.split())
    return " ".join(unicodedata.normalize("NFC", INVISIBLE.sub("", name)).split())


def name_key(name: str) -> str:
    """The same for any two spellings that a person would call one name."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


def words(name: str) -> list[str]:
    """`LeafSpot_2` as leaf and spot."""
    return re.findall(r"[^\W\d_]+", name_key(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))


def part_named(name: str) -> str:
    """The part of a split that a name such as `Valid`, `testset` or `1_train_data` means, or ""."""
    return PART_NAMES.get(re.sub(f"^{CONTAINER}+|{CONTAINER}+$", "", "".join(words(name))), "")


def means_no_label(name: str) -> bool:
    return bool(NO_LABEL.fullmatch(re.sub(f" {CONTAINER}$", "", " ".join(words(name)))))


def map_distinct(cells: pd.Series, function: Callable[[str], object]) -> pd.Series:
    """Return `cells.map(function)` with the dtype object, calling `function` once for each distinct cell."""
    values = cells.tolist()
    results = {value: function(value) for value in set(values)}
    return pd.Series([results[value] for value in values], cells.index, object, cells.name)


def commonest_spelling(names: pd.Series) -> pd.Series:
    counts = map_distinct(names, tidy).value_counts().sort_index().sort_values(kind="stable")
    spellings = {name_key(name): name for name in counts.index}
    return map_distinct(names, lambda name: spellings[name_key(name)]).astype(str)
