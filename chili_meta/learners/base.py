"""What pretraining and the meta-learners share."""

from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from lightning import LightningModule
from lightning.pytorch.cli import LightningCLI, instantiate_class
from torch import Tensor, nn

from chili_meta.data.batches import Batch, Episode, Photos, queries_of
from chili_meta.data.datamodule import FeatureSource, LeafDataModule
from chili_meta.data.seen import find_trained_test_rows
from chili_meta.encoders.base import Encoder
from chili_meta.encoders.build import build_encoder
from chili_meta.encoders.features import FeatureTable
from chili_meta.encoders.spec import EncoderSpec
from chili_meta.errors import UserError, require_at_least, some
from chili_meta.heads.base import Head, describe_head
from chili_meta.heads.classifier import Classifier
from chili_meta.heads.linear import LinearHead, RidgeHead
from chili_meta.learners.formats import FORMAT_VERSION, Checkpoint, migrate
from chili_meta.learners.image_size import resize_spec
from chili_meta.learners.replay import CudaGraphs


class Outcome(NamedTuple):
    """How the photos of one evaluation step were classified. Classes are positions in the full class list."""

    loss: Tensor  # ()
    labels: Tensor  # (count,)
    predicted: Tensor  # (count,)
    confidence: Tensor  # (count,)


class Learner(LightningModule):
    """Trains a `Classifier` with Adam. A subclass says what its head is and how a batch is scored."""

    command = "pretrain"  # The one whose checkpoints are like its own.
    logs_to_logger = True  # In a run, callbacks write the curves, without making a GPU wait.
    graphs: CudaGraphs | None = None

    def __init__(
        self,
        classes: list[str],
        backbone: str = "resnet50plus",
        lr: float = 1e-4,
        frozen: bool | None = None,
        views: int | None = None,
        image_size: int = 224,
        imagenet: bool = True,
        class_weights: dict[str, float] | Literal["balanced"] | None = None,
        eps: float = 1e-8,
    ) -> None:
        """The settings of every learner.

        Args:
            classes: The class names.
            backbone: A ResNet-50 variant, or a timm model. NAME+attention puts a learned pooling on a transformer.
            lr: Adam's learning rate; for a gradient method the outer one, beta in Eq. 3.
            frozen: Leave a timm backbone's weights as they are, and compute each photo's features once.
            views: Show a timm backbone up to 6 turned and zoomed views, each of half the photo's side.
            image_size: The side of the photos, in pixels. Training replaces it with that of the data.
            imagenet: Start from the backbone's published weights, which for ResNet-50 are ImageNet's.
            class_weights: The weight of each named class in the training loss, or `balanced`.
            eps: Adam's epsilon. A weight whose gradients stay below it takes smaller steps.
        """
        super().__init__()
        self.save_hyperparameters(logger=False)
        require_at_least(0, "model", lr=lr)
        require_at_least(1e-12, "model", eps=eps)
        self.classes, self.lr, self.eps = classes, lr, eps
        self.imagenet, self.class_weights = imagenet, class_weights
        encoder = build_encoder(EncoderSpec.of(self.hparams))
        self.classifier = Classifier(encoder, self.build_head(encoder.width))
        self.optimization: dict[str, Any] = {}  # --optimizer and --lr_scheduler, as class_path and init_args.
        self._table: FeatureTable | None = None
        self._loss_weights: Tensor | None = None
        self._excluded_rows: Tensor | None = None

    def build_head(self, width: int) -> nn.Module:
        return LinearHead(width, len(self.classes))

    def enrolled_head(self) -> Head:
        """The head that an enrolled model fits to its photos. Ridge regression follows every label it is given."""
        return RidgeHead(self.encoder.width)

    def scores(self, batch: Any) -> Tensor:
        """(count, classes) for a batch of photos, or (queries, way) for an episode."""
        raise NotImplementedError

    def loss(self, scores: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        """Cross-entropy: Eq. 6, divided by the number of photos. `weights` has one for each column of the scores."""
        return F.cross_entropy(scores, labels, weights)

    def reads_pixels(self, part: str) -> bool:
        """Where it does not, batches hold features, and each photo's are computed once."""
        return not self.encoder.spec.frozen

    @property
    def method(self) -> str:
        return type(self).__name__.lower()

    @property
    def encoder(self) -> Encoder:
        return self.classifier.backbone

    @property
    def data(self) -> LeafDataModule:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @property
    def table(self) -> FeatureTable:
        """The features of the data module's photos, under the present weights."""
        if self._table is None:
            with self.trainer.precision_plugin.forward_context():
                self._table = FeatureTable(self.encoder, self.data.collection.cache)
        return self._table

    def feature_source(self, part: str) -> FeatureSource | None:
        """The data module asks for this before it makes a loader."""
        if self.reads_pixels(part):
            return None
        digests = self.data.collection.digests

        def features(rows: Any) -> Tensor:
            with self.trainer.precision_plugin.forward_context():
                if not self.table.in_memory:  # All at once, since full batches are faster.
                    self.table.prepare(digests[self.data.rows_used(part)])
                return self.table[digests[rows]]

        return features

    def forward(self, batch: Any) -> Tensor:
        return self.scores(batch)

    def train_on(self, batch: Episode | Batch) -> dict[str, Tensor]:
        scores, labels = self.scores(batch), queries_of(batch).labels
        if self._loss_weights is None:
            loss = self.loss(scores, labels)
        else:
            weights = self._loss_weights[batch.classes] if isinstance(batch, Episode) else self._loss_weights
            loss = self.loss(scores, labels, weights[: scores.shape[1]])
        return {"loss": loss, "accuracy": (scores.argmax(1) == labels).float().mean()}

    def evaluate(self, batch: Episode | Batch, counted: Tensor | None = None) -> Outcome:
        """Classify every query. The loss is over those in the mask `counted` (count,), or else over all."""
        scores, labels = self.scores(batch), queries_of(batch).labels
        confidence, predicted = scores.softmax(1).max(1)
        loss = self.loss(scores, labels) if counted is None else self.loss(scores[counted], labels[counted])
        if isinstance(batch, Episode):
            labels, predicted = batch.classes[labels], batch.classes[predicted]
        return Outcome(loss, labels, predicted, confidence)

    @property
    def recordable(self) -> bool:
        """Whether its steps can be CUDA graphs."""
        return self.encoder.recordable

    def training_step(self, batch: Episode | Batch) -> dict[str, Tensor]:
        return self.graphs.train_on(batch) if self.graphs else self.train_on(batch)

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if self.graphs and not loss.requires_grad:
            return self.graphs.hand_over_gradients()
        return super().backward(loss, *args, **kwargs)

    def validation_step(self, batch: Episode | Batch) -> dict[str, Outcome]:
        return {"outcome": self.graphs.evaluate(batch) if self.graphs else self.evaluate(batch)}

    @property
    def excluded_rows(self) -> Tensor:
        """The rows of the test plants that trained the encoder's built-in weights. No test metric counts them."""
        if self._excluded_rows is None:
            rows = find_trained_test_rows(self.data.collection, self.encoder.trained_on.cpu().numpy())
            self._excluded_rows = torch.tensor(rows, device=self.device)
        return self._excluded_rows

    def test_step(self, batch: Episode | Batch) -> dict[str, Any]:
        if not isinstance(self.data, LeafDataModule) or not len(self.excluded_rows):
            return self.validation_step(batch)
        counted = ~torch.isin(queries_of(batch).rows, self.excluded_rows)
        return {"outcome": self.evaluate(batch, counted), "counted": counted}

    def predict_step(self, batch: Episode | Batch) -> Outcome:
        return self.evaluate(batch)

    def on_train_batch_end(self, outputs: Any, *_: Any) -> None:
        if self.logs_to_logger:
            loss = outputs["loss"] * self.trainer.accumulate_grad_batches  # Lightning has divided it.
            self.log_dict({"loss/train": loss, "accuracy/train": outputs["accuracy"]}, prog_bar=True, batch_size=1)

    def on_validation_batch_end(self, outputs: Any, *_: Any, **__: Any) -> None:
        loss, labels, predicted, _confidence = outputs["outcome"]
        if (counted := outputs.get("counted")) is not None:
            labels, predicted = labels[counted], predicted[counted]
        if not len(labels):
            return
        stage = "test" if self.trainer.testing else "val"
        figures = {f"loss/{stage}": loss, f"accuracy/{stage}": (predicted == labels).float().mean()}
        # With logger=None, Lightning returns the metrics from `Trainer.test` whether or not it has a logger.
        to_logger = None if self.logs_to_logger else False
        self.log_dict(figures, prog_bar=True, logger=to_logger, batch_size=len(labels), sync_dist=True)

    on_test_batch_end = on_validation_batch_end

    def set_image_size(self, image_size: int) -> None:
        """Record the size of the input photos, so that a checkpoint is enrolled at the size that trained it."""
        self.encoder.spec = resize_spec(self.encoder.spec, image_size)
        self.hparams["image_size"] = image_size

    def _check_batch(self, batch: Any, *_: Any, **__: Any) -> None:
        """Check a batch of a `Trainer` that was given data loaders and no data module."""
        if self.data is None and isinstance(photos := queries_of(batch), Photos):
            if not photos.pixels.is_floating_point():
                raise UserError(
                    "The batch has unscaled uint8 pixels, which only the data module converts. Pass the "
                    "LeafDataModule itself to the Trainer, as in trainer.fit(learner, data), and not its loaders."
                )
            if self.training and photos.pixels.shape[-1] != self.encoder.spec.image_size:
                self.set_image_size(photos.pixels.shape[-1])

    on_train_batch_start = on_validation_batch_start = on_test_batch_start = on_predict_batch_start = _check_batch

    def setup(self, stage: str) -> None:
        # A frozen encoder's features are cached under its spec, so its size must match in every stage.
        if isinstance(self.data, LeafDataModule) and (stage == "fit" or self.encoder.spec.frozen):
            self.set_image_size(self.data.image_size)
        # Not in __init__, so that loading a checkpoint downloads nothing.
        if self.imagenet and not self.encoder.has_weights and not self.trainer.ckpt_path:
            try:
                self.encoder.load_pretrained()
            except UserError as error:
                raise UserError(
                    f"{error} To start from random weights instead, give --model.imagenet false."
                ) from error

    def on_train_start(self) -> None:
        if self.class_weights:
            self._loss_weights = torch.tensor(self._weight_of_each_class(), device=self.device)

    def _weight_of_each_class(self) -> list[float]:
        names, counts = self.data.collection.classes, self.data.collection.part("train").label.value_counts()
        weights = self.class_weights if isinstance(self.class_weights, dict) else (counts.mean() / counts).to_dict()
        if wrong := [name for name, weight in weights.items() if name not in names or not weight > 0]:
            raise UserError(
                f"--model.class_weights needs a weight above 0 for any of {some(names)}, not {some(wrong)}."
            )
        return [float(weights.get(name, 1)) for name in names]

    def on_validation_end(self) -> None:
        if not self.encoder.spec.frozen:
            self._table = None

    def teardown(self, stage: str) -> None:
        self._table = self._excluded_rows = None
        if self.graphs:
            self.graphs.forget()

    def configure_optimizers(self) -> Any:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        if chosen := self.optimization.get("optimizer"):
            optimizer = instantiate_class((trained,), chosen)
        else:  # Lightning refuses to clip gradients for a fused optimiser under mixed precision.
            optimizer = torch.optim.Adam(trained, self.lr, eps=self.eps, fused=not self.trainer.gradient_clip_val)
        schedule = self.optimization.get("lr_scheduler")
        return LightningCLI.configure_optimizers(self, optimizer, schedule and instantiate_class(optimizer, schedule))

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Adds what `enroll` needs, so that it also takes the checkpoints of any Trainer."""
        head = self.enrolled_head()
        checkpoint["format_version"], checkpoint["command"] = FORMAT_VERSION, self.command
        checkpoint["enrolled_head"] = describe_head(head) | {"own_weights": head is self.classifier.head}
        if "seen" not in checkpoint and self.data is not None:
            checkpoint["seen"], checkpoint["synthetic"] = self.data.seen, self.data.collection.synthetic

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        migrate(checkpoint)
