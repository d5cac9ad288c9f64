"""On crops that the encoder has never seen: unknown classes, non-leaves, calibration, and what few labels can do.

python benchmarks/field.py --train plantvillage_18 sugarcane coffee citrus --test sugarcane coffee citrus chili_cold
"""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from crops import crops_of, crops_parser
from sklearn.metrics import roc_auc_score

from chili_meta.data.split import split_by_plant
from chili_meta.data.vocabulary import is_healthy
from chili_meta.encoders.base import Encoded
from chili_meta.field.start import built_in_basis
from chili_meta.model.calibration import CAUTION, calibration_error
from chili_meta.model.choosing import choose
from chili_meta.model.diagnoser import UNFAMILIAR, UNKNOWN
from chili_meta.model.embedder import Embedder, stacked
from chili_meta.model.model import fit_model
from chili_meta.model.new_classes import possible_classes

DRAWS, LABELS_A_CLASS, ROUNDS = 12, 5, 3


def answers(model, photos, caution=CAUTION):
    found = model.judge(Encoded(photos.embeddings, photos.textures))
    confidence, best = found.probabilities.max(1)
    table = pd.DataFrame(
        {"reason": model.reasons(found, caution=caution), "confidence": confidence, "novelty": found.novelty}
    )
    table = table.assign(ok=table.reason == "", predicted=np.array(model.classes)[best])
    if hasattr(photos, "table"):
        table = table.assign(right=table.predicted == photos.table.label, known=photos.table.label.isin(model.classes))
    return table


def other_plants(crop, enrolled):
    return crop.support[~crop.support.table.plant.isin(enrolled.table.plant)]


def unknown_classes(crop, caution):
    """10 shots, with each class left out in turn."""
    tables, areas, grouped, false_groups = [], [], [], []
    for draw in crop.draws(10, DRAWS):
        enrolled, queries = crop.rows(draw.support), crop.rows(draw.query)
        for name in enrolled.classes:
            model = fit_model(crop.basis, enrolled[enrolled.table.label != name])
            table = answers(model, queries, caution).assign(diseased=not is_healthy(name))
            areas.append(roc_auc_score(~table.known, table.novelty))
            strange = table.reason == UNKNOWN
            groups = possible_classes(model, queries[strange].embeddings)
            pure = [table.known[strange].to_numpy()[group].mean() < 0.5 for group in groups]
            grouped.append(any(pure)), false_groups.append(not all(pure))
            tables.append(table)
    table = pd.concat(tables)
    known, unknown = table[table.known], table[~table.known]
    missed = unknown[unknown.diseased]
    return {
        "area under ROC": np.mean(areas),
        "unknown: ok": unknown.ok.mean(),
        "known: ok": known.ok.mean(),
        "known and ok: right": known.right[known.ok].mean(),
        "unknown disease: ok as healthy": (missed.ok & missed.predicted.map(is_healthy)).mean(),
        "unknown class shown as a group": np.mean(grouped),
        "known class shown as a group": np.mean(false_groups),
    }


def confidence(crop, others):
    no_leaf, figures = stacked([*Embedder(crop.basis.encoder).files(others)]), {}
    for shot in (1, 2, 5, 10):
        models = [fit_model(crop.basis, crop.rows(draw.support)) for draw in crop.draws(shot, DRAWS)]
        leaves = [
            answers(model, crop.rows(draw.query)) for model, draw in zip(models, crop.draws(shot, DRAWS), strict=True)
        ]
        leaves, things = pd.concat(leaves), pd.concat([answers(model, no_leaf) for model in models])
        figures |= {
            f"{shot} shots: calibration error": calibration_error(leaves.confidence, leaves.right),
            f"{shot} shots: leaves ok": leaves.ok.mean(),
            f"{shot} shots: leaves called no leaf": (leaves.reason == UNFAMILIAR).mean(),
            f"{shot} shots: non-leaves unsure": 1 - things.ok.mean(),
            f"{shot} shots: non-leaves called so": (things.reason == UNFAMILIAR).mean(),
        }
    return figures


def pile_and_test(crop, kind, seed):
    """In a pile with strangers, the photos of one class cannot be labelled, and that class is not tested."""
    rng, table = np.random.default_rng(seed), crop.photos
    in_pile = split_by_plant(table, {"pile": 0.65, "test": 0.35}, seed) == "pile"
    classes = list(rng.permutation(crop.collection.classes))
    if kind == "8 to 1":
        most = table.label[in_pile].value_counts()[classes[0]]
        wanted = dict(zip(classes, most * np.geomspace(1, 1 / 8, len(classes)), strict=True))
        rank = table[in_pile].sample(frac=1, random_state=seed).groupby("label").cumcount().reindex(table.index)
        return crop.support[rank < table.label.map(wanted)], crop.support[~in_pile], classes
    classes = classes[1:] if kind == "with strangers" else classes
    return crop.support[in_pile], crop.support[~in_pile & table.label.isin(classes)], classes


def labels_for_less(crop, kind):
    errors, confident = {"random": [], "random + unlabelled": [], "suggest": [], "suggest + unlabelled": []}, []
    for seed in range(DRAWS):
        pile, test, classes = pile_and_test(crop, kind, seed)
        unlabelled, budget = pile.with_columns(label=""), LABELS_A_CLASS * len(classes)

        def labelled(rows, pile=pile, classes=classes):
            return pile[pile.table.index.isin(rows) & pile.table.label.isin(classes)]

        asked = []
        for count in map(len, np.array_split(range(budget), ROUNDS)):
            held = labelled(asked)
            model = fit_model(crop.basis, held) if len(held.classes) > 1 else None
            left = np.setdiff1d(range(len(pile)), asked)
            asked += list(left[choose(unlabelled[pile.table.index.isin(left)], count, held, model)])
        samples = {"random": np.random.default_rng(seed).permutation(len(pile))[:budget], "suggest": asked}
        for name, rows in samples.items():
            for suffix, support in [
                ("", labelled(rows)),
                (" + unlabelled", labelled(rows).with_unlabelled(unlabelled)),
            ]:
                found = answers(fit_model(crop.basis, support), test)
                errors[name + suffix].append(1 - found.right.mean())
        confident.append(found)
    found = pd.concat(confident)
    figures = {f"{kind}: error, {name}": np.mean(each) for name, each in errors.items()}
    return figures | {f"{kind}: calibration error": calibration_error(found.confidence, found.right)}


def main():
    parser = crops_parser(__doc__)
    parser.add_argument("--caution", type=float, default=CAUTION)
    parser.add_argument("--parts", nargs="+", default=["unknown", "confidence", "labels"])
    options, columns = parser.parse_args(), {}
    folders = [Path(files("sklearn.datasets.images")), Path(files("skimage.data"))]
    others = [path for folder in folders for path in sorted(folder.iterdir()) if path.suffix in (".jpg", ".png")]
    for crop in crops_of(options):
        figures = columns[crop.root.name] = {}
        if crop.root not in options.train:  # The built-in weights were trained without it already.
            crop.basis = built_in_basis()
        crop.support  # noqa: B018  Its encoder is trained here, with gradients.
        with torch.no_grad():
            if "unknown" in options.parts:
                figures |= unknown_classes(crop, options.caution)
            if "confidence" in options.parts:
                figures |= confidence(crop, others)
            for kind in ("even", "8 to 1", "with strangers") * ("labels" in options.parts):
                figures |= labels_for_less(crop, kind)
    table = pd.DataFrame(columns)
    print(f"{len(others)} photos show no leaf.\n{table.assign(mean=table.mean(axis=1)).to_markdown(floatfmt='.3f')}")


if __name__ == "__main__":
    main()
