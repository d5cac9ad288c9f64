"""The test's figures: confusion matrix, t-SNE with the projector, and Grad-CAM."""

import re
import shutil
from typing import cast

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer

from chili_meta.analysis.figures import (
    Explained,
    confusion_drawing,
    grad_cam_drawing,
    principal_components,
    tsne,
    tsne_drawing,
    wrapped,
)
from chili_meta.analysis.gradcam import grad_cam
from chili_meta.analysis.statistics import confusion
from chili_meta.callbacks.board import data_of, folder_of, log_figure, writer_of
from chili_meta.callbacks.evaluation import Evaluation
from chili_meta.callbacks.titles import format_title
from chili_meta.data.batches import Photos, channels_first
from chili_meta.encoders.features import embeddings_of
from chili_meta.heads.classifier import Classifier
from chili_meta.learners.episodic import MetaLearner
from chili_meta.output.files import GRAD_CAM_DATA, TSNE_DATA, write_arrays

MAX_EMBEDDED = 2000  # More points hide each other, and overflow the projector's sheet of thumbnails.
EXAMPLES = 3


class ConfusionMatrix(Evaluation):
    """Fig. 6 and 7, for one seed."""

    def report(self, trainer: Trainer, stage: str) -> None:
        if stage == "test" and not self.queries.empty:
            names, queries = data_of(trainer).collection.classes, self.queries
            tested = data_of(trainer).sampling.samplers["test"].offered
            counts = confusion(queries.label, queries.predicted, len(names))[np.ix_(tested, tested)]
            classes = [names[index] for index in tested]
            figure = confusion_drawing(
                counts, classes, format_title(trainer, f"Confusion over {len(queries)} test queries")
            )
            log_figure(trainer, "overview/confusion_matrix", "confusion_matrix", figure)


class Embeddings(Callback):
    """Fig. 8 and 9: the test photos as the backbone embeds them before any adaptation."""

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        collection = data_of(trainer).collection
        photos = collection.part("test")
        photos = photos.sample(min(len(photos), MAX_EMBEDDED), random_state=0).sort_index()
        with trainer.precision_plugin.forward_context():
            embeddings = embeddings_of(cast(MetaLearner, pl_module).table, photos.digest.to_numpy()).cpu().numpy()
        embeddings = principal_components(embeddings)
        points = tsne(embeddings)
        write_arrays(folder_of(trainer) / TSNE_DATA, points=points, labels=photos.label.to_numpy(str))
        figure = tsne_drawing(
            points, photos.label, collection.classes_of("test"), format_title(trainer, "t-SNE of the test photos")
        )
        log_figure(trainer, "overview/tsne", "tsne", figure)

        # A killed run may have left this step's folder, which the writer would complain of.
        shutil.rmtree(folder_of(trainer) / f"{trainer.global_step:05}", ignore_errors=True)
        columns = ["label", "plant_id", "path"]
        writer_of(trainer).add_embedding(
            embeddings,
            [[" ".join(cell.split()) for cell in row] for row in photos[columns].to_numpy()],
            channels_first(np.stack([*map(collection.cache.thumbnail, photos.digest)])) / 255,
            trainer.global_step,
            tag="synthetic_test_photos" if collection.synthetic else "test_photos",
            metadata_header=columns,
        )


class GradCam(Callback):
    """Fig. 10: for each class, query photos of test plants under the model adapted to their episode."""

    @torch.inference_mode(False)
    @torch.no_grad()
    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data, learner = data_of(trainer), cast(MetaLearner, pl_module)
        tested, firsts = data.sampling.samplers["test"].offered, {}
        count = len(tested)
        for first in range(0, count, data.way):
            classes = tested[np.arange(first, first + data.way) % count]
            draw = data.sampling.samplers["test"].draw(data.rng("test", first, 0), classes)
            query = trainer.strategy.batch_to_device(data.episode(draw)).query
            episode = trainer.strategy.batch_to_device(data.episode(draw, features=learner.feature_source("test")))
            with trainer.precision_plugin.forward_context():
                classifier = learner.adapt(episode.support, episode.classes).standalone()
            names = [data.collection.classes[index] for index in classes]
            for position, name in enumerate(names[: count - first]):
                examples = explain(classifier, query, position, names)
                figure = grad_cam_drawing(
                    examples, format_title(trainer, f"Grad-CAM of test photos: the evidence for {name}")
                )
                safe_name = re.sub(r"\W+", "_", name)[:40]
                log_figure(trainer, f"grad_cam/{name}", f"grad_cam_{first + position + 1}_{safe_name}", figure)
                firsts[name] = examples[0]
        photos, heats, captions = (np.stack(each) for each in zip(*firsts.values(), strict=True))
        arrays = {"photos": (255 * photos).round().astype(np.uint8), "heats": heats.astype(np.float16)}
        write_arrays(folder_of(trainer) / GRAD_CAM_DATA, labels=np.array([*firsts]), captions=captions, **arrays)


def explain(classifier: Classifier, query: Photos, label: int, names: list[str]) -> list[Explained]:
    photos = query.pixels[query.labels == label][:EXAMPLES]
    heats, scores = grad_cam(classifier, photos, query.labels.new_full([len(photos)], label))
    confidences, predictions = scores.softmax(1).max(1)
    return [
        Explained(photo.permute(1, 2, 0).numpy(), heat.numpy(), f"{wrapped(names[predicted], 15)}\n{confidence:.0%}")
        for photo, heat, predicted, confidence in zip(photos.cpu(), heats.cpu(), predictions, confidences, strict=True)
    ]
