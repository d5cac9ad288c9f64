"""What a folder's name tells of it: whether it is a disease, a crop, a date or a variant of the pictures."""

import re
from collections.abc import Iterable

from chili_meta.data.dates import list_date_readings, split_date_fields
from chili_meta.data.names import CONTAINER, name_key, words

DISEASE = re.compile(
    r"healthy|disease|infect|sick|rust|blight|spot|mildew|mou?ld|virus|viral|mosaic|scab|\brot\b|wilt|curl|canker|smut"
    r"|blast|scorch|streak|anthracnose|cercospora|septoria|bacteri|fung|pest|mite|thrips|aphid|miner|whitefl|deficien"
    r"|sehat|sakit|\bsan[oa]s?\b|\bsaines?\b|saudável|gesund"
)
CROP = re.compile(
    r"(apple|banana|barley|bean|blueberry|cabbage|cassava|cauliflower|cherry|chill?i|citrus|cocoa|coconut|coffee|corn"
    r"|cotton|cucumber|eggplant|grape|groundnut|guava|lemon|lettuce|maize|mango|melon|millet|okra|olive|onion|orange"
    r"|paddy|papaya|pea|peach|peanut|pear|(bell )?pepper( bell)?|potato|pumpkin|raspberry|rice|rose|sorghum"
    r"|soy( ?bean)?|squash|strawberry|sugar ?(beet|cane)|sunflower|tea|tobacco|tomato|wheat"
    r"|cabai|padi|jagung|tomat|kentang)(e?s)?"
    rf"( (leaf|leaves|plants?|crop|diseases?|{CONTAINER}))*"
)
MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?"
    "|dec(ember)?)"
)
DATE = re.compile(
    rf"(19|20)\d\d ?[01]\d ?[0-3]\d\b.*|(19|20)\d\d \d\d?( \d\d?)?|\d\d? \d\d? (19|20)?\d\d|(19|20)\d\d"
    rf"|[\d ]*(st|nd|rd|th)? ?{MONTH}[\d ]*|(day|week|visit) ?\d+|1\d\d ?(apple|canon|nikon|media|andro|msdcf)"
)
VARIANT = re.compile(
    r"augment|\baug\b|segmented|segmentation|gr[ae]y ?scale|\bmasks?\b|thumbnail|resized|cropped|annotat"
)
PLAIN_VARIANT = re.compile(rf"(originals?|raw|colou?r|rgb|gr[ae]y|small|medium|large|processed)( {CONTAINER})?")
NO_LEAF = re.compile(r"background|(no|non|not|without) lea(f|ves)|screenshot|\b(plots?|figures?|docs?|misc|removed)\b")
PLANT = re.compile(r"plant|leaf$|^leaf .$|tree|vine|\b(row|pot|plot|bed)\b")


def phrase(name: str) -> str:
    return " ".join(words(name))


def is_disease(name: str) -> bool:
    return bool(DISEASE.search(phrase(name))) and not is_crop(name)


def has_class_name(names: Iterable[str], known_classes: Iterable[str]) -> bool:
    """Return whether one of `names` is a disease or one of `known_classes`."""
    class_keys = set(map(name_key, known_classes))
    return any(is_disease(name) or name_key(name) in class_keys for name in names)


def is_healthy(name: str) -> bool:
    """Return whether a class name means healthy in English, Indonesian, Spanish, Portuguese, French or German.

    `tomato_healthy` and `daun sehat` do. `unhealthy`, `not healthy` and `tidak sehat` do not.
    """
    healthy = r"\b(healthy|sehat|san[oa]s?|saludables?|saud[aá]ve(l|is)|sadi[oa]s?|saine?s?|gesund(e[nrs]?)?)\b"
    negation = r"\b(not|non|un|tidak|tak|tdk|bukan|kurang|poco|n[aã]o|pouco|pas|nicht)\b|\bno (muy |est[aá] )?$"
    text = phrase(name)
    match = re.search(healthy, text)
    return match is not None and not re.search(negation, text[: match.start()])


def is_crop(name: str) -> bool:
    return bool(CROP.fullmatch(phrase(name)))


def is_date(name: str) -> bool:
    if split_date_fields(name) and list_date_readings(name):
        return True
    return bool(DATE.fullmatch(re.sub(r"[\W_]+", " ", name_key(name)).strip()))


def is_variant(name: str) -> bool:
    return bool(VARIANT.search(phrase(name)))


def is_original(name: str) -> bool:
    """A name for the pictures that variants are made from. Alone, it could also be a class."""
    return bool(PLAIN_VARIANT.fullmatch(phrase(name)))


def is_container(name: str) -> bool:
    return bool(re.fullmatch(CONTAINER, name_key(name)))


def shows_no_leaf(name: str) -> bool:
    return bool(NO_LEAF.search(phrase(name)))


def is_plant(name: str) -> bool:
    return bool(PLANT.search(phrase(name)))


def could_be_a_plant(name: str) -> bool:
    """Plants are numbered or lettered, where classes have names."""
    return (len(name) < 4 and name.isascii()) or bool(re.search(r"\d", name) or is_plant(name))
