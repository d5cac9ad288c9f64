"""Tables 2 to 6 of the paper, in percent. A cell holds a number, or says why it does not."""

import itertools
from typing import NamedTuple

import pandas as pd

from chili_meta.analysis.comparison import bootstrap_over_plants, holm, paired_test
from chili_meta.analysis.statistics import spread
from chili_meta.runs.layers import METHODS, method_class
from chili_meta.study.results import Study, by_seed, format_epoch_0_count

UNDEFINED, MISSING = "not defined", "missing"
EPOCH_0_COLUMN = "Epoch 0 kept"
ALPHA = 0.05
ABLATION = {
    "resnet50": "ResNet-50",
    "resnet50_leaky": "ResNet-50 + LeakyReLU",
    "resnet50_eca": "ResNet-50 + ECA",
    "resnet50plus": "ResNet-50Plus",
}
PLACEMENT = {f"resnet50plus_eca{stage}": f"Layer {stage}" for stage in (1, 2, 3)} | {"resnet50plus": "Layer 4"}
NAMES = ABLATION | {method: method_class(method).rpartition(".")[2] for method in METHODS}

Model = tuple[str, str]  # A method and a backbone.


class Table(NamedTuple):
    name: str
    title: str
    rows: pd.DataFrame


def title_of(name: str) -> str:
    return NAMES.get(name, name)


def backbone_models(study: Study) -> dict[str, Model]:
    """Those of Table 2: the paper's four, then any that the paper does not have."""
    grid = study.grid
    names = [name for name in ABLATION if name in grid.backbones]
    names += [name for name in grid.backbones if name not in ABLATION | PLACEMENT]
    return {title_of(name): (grid.methods[0], name) for name in names or grid.backbones}


def method_models(study: Study) -> dict[str, Model]:
    return {title_of(method): (method, study.grid.backbones[0]) for method in study.grid.methods}


def paper_tables(study: Study) -> list[Table]:
    grid, backbones, methods = study.grid, backbone_models(study), method_models(study)
    under, on = f"under {title_of(grid.methods[0])}", f"on {title_of(grid.backbones[0])}"
    placed = {title: (grid.methods[0], name) for name, title in PLACEMENT.items() if name in grid.backbones}
    baseline, *others = backbones
    against_baseline = [(other, baseline) for other in reversed(others)]
    tables = [
        Table("table2", f"Table 2. Backbones {under}", accuracies(study, "Backbone", backbones)),
        Table(
            "table3",
            f"Table 3. The place of ECA, {under}",
            accuracies(study, "ECA after", placed if len(placed) > 1 else {}),
        ),
        Table("table4", f"Table 4. Methods {on}", accuracies(study, "Method", methods)),
        Table(
            "table5", f"Table 5. Paired t-tests of backbones {under}", comparisons(study, backbones, against_baseline)
        ),
        Table(
            "table6",
            f"Table 6. Paired t-tests of methods {on}",
            comparisons(study, methods, [*itertools.combinations(methods, 2)]),
        ),
    ]
    return [table for table in tables if len(table.rows)]


def percent(share: float | None) -> float | str:
    return UNDEFINED if share is None else 100 * float(share)


def bounds(successes: pd.Series, queries: pd.Series) -> dict[str, float | str]:
    low, high = bootstrap_over_plants(successes, queries) or (None, None)
    return {"95% low": percent(low), "95% high": percent(high)}


def accuracies(study: Study, heading: str, models: dict[str, Model]) -> pd.DataFrame:
    rows = []
    for (title, model), shot in itertools.product(models.items(), study.grid.shots):
        counts = study.counts_of(*model, shot)
        seeds, plants = by_seed(counts), counts.groupby("plant")[["correct", "queries"]].sum()
        std, cv = spread(seeds)
        figures = {"Accuracy": percent(seeds.mean()), "Std": percent(std), "CV": percent(cv)}
        figures |= bounds(plants.correct, plants.queries) | {"Control": percent(by_seed(counts, "control").mean())}
        if study.counts.diseased.any():
            figures["Called healthy"] = percent(
                counts.missed.sum() / asked if (asked := counts.diseased.sum()) else None
            )
        cells = study.of(*model, shot)
        if seeds.empty:  # Either no seed is done, or every test plant trained the built-in weights.
            figures = dict.fromkeys(figures, MISSING if cells.empty else UNDEFINED)
        row = {heading: title, "Shots": shot, "Seeds": f"{cells.seed.nunique()} of {len(study.grid.seeds)}"}
        rows.append(row | figures | {EPOCH_0_COLUMN: format_epoch_0_count(cells)})
    return pd.DataFrame(rows)


def comparisons(study: Study, models: dict[str, Model], pairs: list[tuple[str, str]]) -> pd.DataFrame:
    """Over the seeds that both sides have; their test episodes are the same."""
    rows, p_values, epoch_0_counts = [], [], []
    for shot, (first, second) in itertools.product(study.grid.shots, pairs):
        ours, theirs = (study.counts_of(*models[name], shot) for name in (first, second))
        both = ours.merge(
            theirs[["seed", "plant", "correct", "control"]], on=["seed", "plant"], suffixes=("", "_other")
        )
        test = paired_test(by_seed(both), by_seed(both, "correct_other"))
        control = paired_test(by_seed(both, "control"), by_seed(both, "control_other"))
        plants = both.groupby("plant")[["correct", "correct_other", "queries"]].sum()
        p_values.append(test.p)
        sides = (study.of(*models[name], shot) for name in (first, second))
        epoch_0_counts.append(" vs ".join(format_epoch_0_count(cells[cells.seed.isin(both.seed)]) for cells in sides))
        rows.append(
            {"Shots": shot, "Comparison": f"{first} vs {second}", "Pairs": both.seed.nunique()}
            | {"Difference": percent(test.difference)}
            | bounds(plants.correct - plants.correct_other, plants.queries)
            | {
                "Control difference": percent(control.difference),
                "t": test.t,
                "Effect size": test.effect_size,
                "p": test.p,
            }
        )
    for row, p, epoch_0_count in zip(rows, holm(p_values), epoch_0_counts, strict=True):
        row |= {"Holm p": p, "Significant": None if p is None else "*" if p < ALPHA else "ns"}
        row[EPOCH_0_COLUMN] = epoch_0_count
    return pd.DataFrame([{name: UNDEFINED if cell is None else cell for name, cell in row.items()} for row in rows])


def formatted(rows: pd.DataFrame) -> pd.DataFrame:
    """As text, rounded for print."""

    def text(cell: object, is_p: bool) -> str:
        if not isinstance(cell, float):
            return str(cell)
        return f"{cell:z.2f}" if not is_p else "<0.0001" if cell < 1e-4 else f"{cell:.4f}"

    return pd.DataFrame({name: [text(cell, name in ("p", "Holm p")) for cell in rows[name]] for name in rows})
