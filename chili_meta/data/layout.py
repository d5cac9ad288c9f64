"""Which level of folders names the class, and which the plant."""

import re
from collections import Counter
from pathlib import Path, PurePosixPath

from chili_meta.data.names import name_key
from chili_meta.data.vocabulary import could_be_a_plant, is_crop, is_date, is_disease, is_original, is_variant
from chili_meta.errors import NoClasses, UserError, bullets, some

LAYOUT_FILE = "chili-meta-layout.txt"
ROLES = ("class", "plant", "ignore")

Levels = dict[PurePosixPath, list[str]]  # For each folder of photos, the names on its path that say something.


def stated_layout(root: Path) -> list[str] | None:
    if not (path := root / LAYOUT_FILE).is_file():
        return None
    roles = re.findall(r"[a-z]+", path.read_bytes().replace(b"\0", b"").decode("ascii", "ignore").lower())
    roles = roles[:-1] if roles[-1:] == ["photo"] else roles
    if "class" not in roles or not set(roles) <= set(ROLES):
        raise UserError(f"{path} must give each level of folders as class, plant or ignore, as in: ignore/class/plant")
    return roles


def infer_layout(root: Path, levels: Levels) -> list[str]:
    """A role for each level, if the names leave no doubt."""
    levels = {folder: names for folder, names in levels.items() if names}
    tops = sorted({names[0] for names in levels.values()})
    nested = {(name_key(names[0]), name_key(names[1])) for names in levels.values() if len(names) > 1}
    named = [inner for outer, inner in nested if not could_be_a_plant(inner) and not inner.startswith(outer)]
    holds_named = len(named) > len(nested) / 2
    holds_diseases = holds_named and sum(map(is_disease, named)) > len(named) / 3
    has_diseases = any(is_disease(name) and not is_variant(name) for name in tops)

    require_one_copy(root, levels, {name_key(name) for name in tops}, nested)
    if any(map(is_variant, tops)) and (holds_named or all(is_variant(name) or is_original(name) for name in tops)):
        choices = sorted({path_to(folder, names[0]) for folder, names in levels.items()})
        raise UserError(f"{root} holds variants of one set of pictures. Name one as DATA:{bullets(map(str, choices))}")
    if tops and all(map(is_date, tops)):
        if holds_named:
            return ["ignore", *infer_layout(root, {folder: names[1:] for folder, names in levels.items()})]
        raise NoClasses(str(ambiguous(root, levels, f"{some(tops)} look like dates")))
    if sum(map(is_crop, tops)) > len(tops) / 2 and not has_diseases:
        if holds_named:
            return ["class", "class", "plant"]
        raise ambiguous(root, levels, f"{some(tops)} look like crops")
    repeated = holds_named and max(Counter(named).values()) > 1
    if holds_diseases or (repeated and not has_diseases):
        raise ambiguous(root, levels, f"{some(sorted(set(named)))} look more like classes than plants")
    return ["class", "plant"]


def require_one_copy(root: Path, levels: Levels, tops: set[str], nested: set[tuple[str, str]]) -> None:
    repeats = Counter(
        outer for outer, inner in nested if inner in tops and inner != outer and not could_be_a_plant(inner)
    )
    for folder, names in levels.items():
        if repeats[name_key(names[0])] > 1:
            inner = root / path_to(folder, names[1]).parent if len(names) > 1 else root / folder
            raise UserError(f"{root} holds its classes twice, once more in {inner}. Name that as DATA, or move it out.")


def path_to(folder: PurePosixPath, name: str) -> PurePosixPath:
    return next(path for path in (folder, *folder.parents) if name_key(path.name) == name_key(name))


def ambiguous(root: Path, levels: Levels, doubt: str) -> UserError:
    names = max(levels.values(), key=len)
    layouts = {"class": "the class is '{0}'"}
    if len(names) > 1:
        layouts = {
            "class/plant": "the class is '{0}', and '{1}' is one plant",
            "class/class": "the class is '{0} {1}'",
            "ignore/class": "the class is '{1}'",
        }
    if len(names) > 2:
        layouts["ignore/ignore/class"] = "the class is '{2}'"
    choices = bullets(f"{layout}, if {meaning.format(*names)}" for layout, meaning in layouts.items())
    return UserError(
        f"It is not clear which folders of {root} are the classes: {doubt}. Add a manifest.csv with the columns "
        f"path,label,plant_id, or save one of these lines there as {LAYOUT_FILE}:{choices}"
    )
