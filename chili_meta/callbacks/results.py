"""predictions.csv, and the test's figures beside its control."""

from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from lightning import Trainer

from chili_meta.analysis.intervals import interval_over_plants
from chili_meta.analysis.statistics import class_scores, confusion, spread
from chili_meta.callbacks.board import data_of, folder_of, log_scalars
from chili_meta.callbacks.evaluation import Evaluation
from chili_meta.data.collection import Collection
from chili_meta.data.episodes import Draw
from chili_meta.encoders.features import FeatureTable, embeddings_of
from chili_meta.heads.classifier import Classifier
from chili_meta.learners.episodic import MetaLearner
from chili_meta.output.tables import write_csv

PREDICTION_COLUMNS = ["episode", "role", "path", "label", "predicted", "confidence", "counted"]


class Results(Evaluation):
    control: Classifier  # The pretrained classifier, which answers the same queries without meta-learning.
    figures: dict[str, Any]

    def report(self, trainer: Trainer, stage: str) -> None:
        if stage != "test":
            return
        collection, queries = data_of(trainer).collection, self.queries
        learner = cast(MetaLearner, trainer.lightning_module)
        draws = data_of(trainer).draws("test")[: self.all_queries.episode.nunique()]
        tested = data_of(trainer).sampling.samplers["test"].offered
        write_csv(folder_of(trainer) / "predictions.csv", self.predictions(collection, draws))
        plants = collection.table.group[queries.row]
        control_correct = self.control_predictions(learner, draws)[queries.index] == queries.label
        std, cv = spread(queries.groupby("episode").correct.mean())
        self.figures = {
            "accuracy": compute_mean(queries.correct),
            "accuracy_interval": interval_over_plants(queries.correct, plants, queries.row),
            "control_accuracy": compute_mean(control_correct),
            "control_interval": interval_over_plants(control_correct, plants, queries.row),
            "control_name": learner.control_name,
            "std_over_episodes": std,
            "cv_over_episodes": cv,
            "loss": compute_mean(queries.loss),
            "test_episodes": len(draws),
            "test_photos": int(queries.row.nunique()),
            "test_plants": int(plants.nunique()),
            "test_photos_excluded": int(self.all_queries.row.nunique() - queries.row.nunique()),
            "classes": [collection.classes[index] for index in tested],
            "per_class": class_scores(queries.label, queries.predicted, collection.classes),
            "confusion": confusion(queries.label, queries.predicted, len(collection.classes))[
                np.ix_(tested, tested)
            ].tolist(),
        }
        log_scalars(trainer, {"accuracy/control": self.figures["control_accuracy"]})

    def control_predictions(self, learner: MetaLearner, draws: list[Draw]) -> np.ndarray:
        """Each query's class, among those of its episode."""
        digests = learner.data.collection.digests
        embeddings: dict[int, torch.Tensor] = {}

        def embed(rows: np.ndarray) -> torch.Tensor:
            if new := [row for row in rows if row not in embeddings]:
                embeddings.update(zip(new, embeddings_of(table, digests[new]), strict=True))
            return torch.stack([embeddings[row] for row in rows])

        with learner.trainer.precision_plugin.forward_context():
            table = FeatureTable(self.control.backbone, learner.data.collection.cache)
            embed(np.unique([draw.query for draw in draws]))  # All at once, since full batches are faster.
            scores = [learner.control_scores(self.control, embed, draw).cpu() for draw in draws]
        return np.concatenate([draw.classes[each.argmax(1)] for draw, each in zip(draws, scores, strict=True)])

    def predictions(self, collection: Collection, draws: list[Draw]) -> pd.DataFrame:
        rows = np.stack([draw.support.ravel() for draw in draws])
        support = pd.DataFrame({"episode": np.indices(rows.shape)[0].ravel(), "role": "support", "row": rows.ravel()})
        queries = self.all_queries.assign(role="query")
        queries["predicted"] = [collection.classes[index] for index in queries.predicted]
        queries["confidence"] = queries.confidence.astype(float).round(6)
        table = pd.concat([support, queries.drop(columns="label")]).sort_values("episode", kind="stable")
        return table.join(collection.table[["path", "label"]], on="row")[PREDICTION_COLUMNS]


def compute_mean(values: pd.Series) -> float | None:
    """Return the mean of `values`, or None if there are none."""
    return float(values.mean()) if len(values) else None
