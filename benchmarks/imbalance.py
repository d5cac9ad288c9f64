"""Wrong `ok` answers, answered share and error for supports whose classes differ in size.

python benchmarks/imbalance.py papaya cassava banana_five_class rice_paddy_doctor

Every figure is a mean over the classes, in percent. To measure another release, put its checkout on PYTHONPATH.
"""

import numpy as np
import pandas as pd
import torch
from embedded_crops import create_parser, load_photos, split_photos

from chili_meta.encoders.base import Encoded
from chili_meta.field.assessment import assess
from chili_meta.field.start import built_in_basis
from chili_meta.model.model import Basis, Model, fit_model
from chili_meta.model.support import Support

CLASS_SIZES = [
    *[(1, 1), (5, 1), (26, 1), (3, 3), (26, 3), (10, 10), (26, 10)],
    *[(1, 1, 1, 1), (26, 1, 1, 1), (26, 26, 26, 1), (3, 3, 3, 3), (26, 3, 3, 3), (26, 26, 26, 3), (10, 10, 10, 10)],
]
QUERY_SHARE = 0.36


def evaluate_model(model: Model, queries: Support, classes: list[str]) -> dict[str, float]:
    """Return the metrics on the `queries`. `classes` are the model's, from the largest to the smallest."""
    judgement = model.judge(Encoded(queries.embeddings, queries.textures))
    labels = queries.table.label
    is_ok = np.array(model.reasons(judgement)) == ""
    is_wrong = np.array(model.classes)[judgement.probabilities.argmax(1)] != labels
    by_class = pd.DataFrame({"wrong ok": is_wrong & is_ok, "answered": is_ok, "error": is_wrong}).groupby(labels).mean()
    metrics = by_class.reindex(classes).mean().to_dict()
    metrics["wrong ok, first class"] = by_class["wrong ok"].get(classes[0], np.nan)
    metrics["wrong ok, last class"] = by_class["wrong ok"].get(classes[-1], np.nan)
    metrics["unknown class ok"] = by_class.answered.drop(classes, errors="ignore").mean()
    assessment, accuracy = assess(model), 1 - metrics["error"]
    metrics["headline shown"] = float(assessment.accuracy is not None)
    if assessment.accuracy is not None:
        metrics["headline bias"] = assessment.accuracy - accuracy
    return metrics


def evaluate_crop(photos: Support, basis: Basis, draw_count: int) -> pd.DataFrame:
    rows = []
    for seed in range(draw_count):
        rng = np.random.default_rng(seed)
        split, class_order = split_photos(photos, QUERY_SHARE, rng), rng.permutation(photos.classes).tolist()
        for sizes in CLASS_SIZES:
            classes = class_order[: len(sizes)]
            if support := split.take_support(dict(zip(classes, sizes, strict=False))):
                metrics = evaluate_model(fit_model(basis, support), split.queries, classes)
                rows.append({"photos": ":".join(map(str, sizes)), **metrics})
    return pd.DataFrame(rows)


@torch.no_grad()
def main() -> None:
    options, basis = create_parser(__doc__, draw_count=25).parse_args(), built_in_basis()
    results = pd.concat(evaluate_crop(load_photos(path), basis, options.draws) for path in options.directories)
    groups = results.groupby("photos", sort=False)
    print((100 * groups.mean()).assign(draws=groups.size()).to_markdown(floatfmt=".1f"))


if __name__ == "__main__":
    main()
