"""Makes plant ids unique where plants are numbered within each plot."""

import re

import pandas as pd

from chili_meta.data.cells import is_missing_id, repair_mojibake
from chili_meta.data.columns import get_field_key
from chili_meta.data.groups import INFERRED_ID
from chili_meta.data.names import commonest_spelling, map_distinct, name_key

ID_SUFFIX = "(id|no|nr|num|number|name|code)?"
# In English, Indonesian, Spanish and Portuguese.
PLOT_HEADING = re.compile(
    "((sub)?plot|block|field|farm|site|greenhouse|tunnel|bed|orchard|vineyard|garden|petak|blok|lahan|kebun|bedeng(an)?"
    f"|parcela|bloque|lote|finca|talh[aã]o|bloco|fazenda){ID_SUFFIX}"
)
# These can also describe a photo, so they qualify an id only where it repeats across their values.
SECONDARY_HEADING = re.compile(
    "(row|range|bench|tray|transect|quadrat|zone|section|area|location|village|farmer|trial|rep|replicate|replication"
    f"|treatment|variety|cultivar|genotype|accession|baris|ulangan|perlakuan|varietas|lokasi|desa){ID_SUFFIX}"
)
POSITION_OR_VISIT = re.compile(
    r"((upper|lower|top|bottom) )?(leaf|leaves|side|stem|fruit|canopy)|underside|before|after"
)
FLOAT_INTEGER = re.compile(r"[0-9]+(\.0)?")


def normalize_identifiers(cells: pd.Series) -> pd.Series:
    """Return `cells` with one spelling for each identifier, and "" for a missing one."""
    identifiers = map_distinct(cells, lambda cell: "" if is_missing_id(cell) else repair_mojibake(cell))
    # pandas writes a column of integers with gaps as floats.
    if all(FLOAT_INTEGER.fullmatch(identifier) for identifier in identifiers.unique() if identifier):
        identifiers = identifiers.str.removesuffix(".0")
    return commonest_spelling(identifiers)


def qualify_plant_ids(plant_ids: pd.Series, other_columns: pd.DataFrame) -> tuple[pd.Series, list[str]]:
    """Return the ids as `PLOT/PLANT` where they are local to a plot, and the headings of the columns so used.

    Ids are local if they are plain numbers, or if one occurs in several plots. A date never qualifies an id. A local
    id whose plot is unknown becomes "".
    """
    is_provided = (plant_ids != "") & ~plant_ids.str.fullmatch(INFERRED_ID)
    if not is_provided.any():
        return plant_ids, []
    ids = plant_ids[is_provided]
    plots = select_columns(other_columns[is_provided], PLOT_HEADING)
    if not ids.str.isdecimal().all() and not any(spans_values(ids, values) for values in plots.values()):
        plots = {}
    for heading, values in select_columns(other_columns[is_provided], SECONDARY_HEADING).items():
        groups_plants = spans_values(values, ids)  # A column that numbers the table's rows does not.
        if groups_plants and spans_values(join_names([*plots.values(), ids]), values):
            plots[heading] = values
    if not plots:
        return plant_ids, []

    plot_names = join_names([fill_from_same_id(ids, values) for values in plots.values()])
    qualified_ids = join_names([plot_names, ids])
    if spans_values(ids, plot_names):
        qualified_ids = qualified_ids.mask(plot_names == "", "")
    # `serve` writes ids that start with their plot.
    is_qualified = [plant_id.startswith(f"{plot}/") for plant_id, plot in zip(ids, plot_names, strict=True)]
    return plant_ids.mask(is_provided, qualified_ids.mask(is_qualified, ids)), list(plots)


def select_columns(columns: pd.DataFrame, heading_pattern: re.Pattern[str]) -> dict[str, pd.Series]:
    """Return the columns with such a heading, unless their values are parts of a plant or visits."""
    return {
        heading: normalize_identifiers(values)
        for heading, values in columns.items()
        if heading_pattern.fullmatch(get_field_key(heading))
        if not any(POSITION_OR_VISIT.fullmatch(name_key(value)) for value in values.unique())
    }


def spans_values(ids: pd.Series, values: pd.Series) -> bool:
    """Return whether an id occurs with more than one non-blank value."""
    return bool((values[values != ""].groupby(ids).nunique() > 1).any())


def fill_from_same_id(ids: pd.Series, values: pd.Series) -> pd.Series:
    """Fill a blank value from the other rows of its id, unless ids repeat across values."""
    if spans_values(ids, values):
        return values
    return values.mask(values == "", values.groupby(ids).transform("max"))


def join_names(columns: list[pd.Series]) -> pd.Series:
    return pd.Series(["/".join(filter(None, names)) for names in zip(*columns, strict=True)], columns[0].index, object)
