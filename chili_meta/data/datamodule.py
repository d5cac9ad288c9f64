"""The LightningDataModule of episodes."""

import os
from collections.abc import Callable
from functools import cached_property, partial
from typing import Literal

import numpy as np
import torch
from lightning import LightningDataModule
from lightning.pytorch.trainer.states import TrainerStatus
from torch import Tensor
from torch.utils.data import DataLoader

from chili_meta.data.augment import draw_augmentation
from chili_meta.data.batches import Batch, Episode, Features, Photos, channels_first
from chili_meta.data.collection import Collection, load_collection, read_collection, with_every_part
from chili_meta.data.demo import photo_folder
from chili_meta.data.episodes import Draw
from chili_meta.data.names import PARTS
from chili_meta.data.pretraining import PlainBatches
from chili_meta.data.protocols import (
    rotated,
    with_earlier_split,
    with_held_out_classes,
    with_test_set,
    with_training_set,
)
from chili_meta.data.sampling import Sampling
from chili_meta.data.seen import Seen, seen_in
from chili_meta.data.source import DEMO
from chili_meta.data.split import TEST_SHARE, VAL_SHARE, part_shares, require_every_class_in_every_part
from chili_meta.errors import UserError, require_at_least, require_at_most

MAX_IMAGE_SIZE = 1024
MAX_EPISODES = 100_000
MAX_EPISODE_PHOTOS = 100_000
KNOWN_OF_A_CLASS, KNOWN_IN_ALL = 100, 4000
DEFAULT_SEED = 42

FeatureSource = Callable[[np.ndarray], Tensor]  # Rows of the collection to their features.


class LeafDataModule(LightningDataModule):
    """Episodes of leaf photos, split by plant; or plain batches of them, for a learner that pretrains.

    Every episode and its augmentation follow from the seed and the episode's place in the run, so all methods meet
    the same ones, and a resumed run goes on as the first would have.
    """

    def __init__(
        self,
        root: str = DEMO,
        image_size: int = 224,
        skip_bad: bool = False,
        split_seed: int = 0,
        val_share: float = VAL_SHARE,
        test_share: float = TEST_SHARE,
        flip: float = 0.5,
        jitter: float = 0.3,
        jitter_strength: float = 0.2,
        batch_size: int = 32,
        way: int = 3,
        shot: int = 10,
        queries: int = 5,
        train_episodes: int = 100,
        val_episodes: int = 20,
        test_episodes: int = 50,
        support_from: Literal["auto", "held_out", "train"] = "auto",
        seed: int | None = None,
        novel_classes: list[str] | None = None,
        val_classes: list[str] | None = None,
        test_root: str | None = None,
        folds: int | None = None,
        fold: int | None = None,
        reused_ids: bool | None = None,
        more_roots: list[str] | None = None,
        transform: Callable | None = None,
    ) -> None:
        """Read photos and draw episodes.

        Args:
            root: The folder of photos, or @demo for drawn leaves.
            image_size: The side, in pixels, that photos are resized to.
            skip_bad: Leave out unreadable, missing and unlabelled photos instead of stopping.
            split_seed: Decides which plants are held out, apart from the run's seed.
            val_share: The share of each class for validation.
            test_share: The share of each class for testing.
            flip: The chance that a training photo is mirrored.
            jitter: The chance that a training photo's colours are jittered.
            jitter_strength: The largest relative change of brightness, contrast and saturation.
            batch_size: Photos in a pretraining step.
            way: Classes in an episode.
            shot: Support photos of each class.
            queries: Query photos of each class.
            train_episodes: Episodes in an epoch.
            val_episodes: Episodes after each epoch, the same ones every time.
            test_episodes: Episodes in the test.
            support_from: The plants that give the support in validation and testing; auto takes held-out plants
                where there are enough.
            seed: Decides episodes and augmentation. By default it is the seed of `seed_everything`, or else 42.
            novel_classes: Classes that no training sees, and that the test is made of.
            val_classes: With novel_classes, more classes that no training sees, for the validation episodes.
            test_root: Another folder of photos to test on, in place of the test part.
            folds: Divide the plants into this many folds, in place of test_share.
            fold: The one of them, from 0, that is the test part.
            reused_ids: The manifests of root and test_root use the same plant ids for different plants.
            more_roots: Folders of other crops to meta-train on too. Each episode is drawn within one folder.
            transform: Your own augmentation of each training photo (3, size, size) in 0 to 1, after flip and jitter.
        """
        super().__init__()
        require_at_least(32, "data", image_size=image_size)
        require_at_least(2, "data", way=way, batch_size=batch_size)
        require_at_least(1, "data", shot=shot, queries=queries, train_episodes=train_episodes)
        require_at_least(1, "data", val_episodes=val_episodes, test_episodes=test_episodes)
        require_at_least(0, "data", split_seed=split_seed)
        require_at_most(MAX_IMAGE_SIZE, "data", image_size=image_size)
        require_at_most(MAX_EPISODE_PHOTOS, "data", shot=shot, queries=queries)
        require_at_most(
            MAX_EPISODES, "data", train_episodes=train_episodes, val_episodes=val_episodes, test_episodes=test_episodes
        )
        for name, value in {"flip": flip, "jitter": jitter, "jitter_strength": jitter_strength}.items():
            if not 0 <= value <= 1:
                raise UserError(f"--data.{name} is {value}; it must be from 0 to 1.")
        self.shares = part_shares(val_share, test_share)
        self.root, self.image_size, self.skip_bad, self.split_seed = root, image_size, skip_bad, split_seed
        self.augmentation = flip, jitter, jitter_strength
        self.batch_size, self.way, self.shot, self.queries, self._seed = batch_size, way, shot, queries, seed
        self.episode_counts = {"train": train_episodes, "val": val_episodes, "test": test_episodes}
        self.asked_support = support_from
        if val_classes and not novel_classes:
            raise UserError("--data.val_classes needs --data.novel_classes, the classes to test on.")
        if (folds is None) != (fold is None) or (folds is not None and (novel_classes or test_root)):
            raise UserError("Give --data.folds and --data.fold together, and without novel_classes or test_root.")
        self.novel_classes, self.val_classes, self.test_root = novel_classes or [], val_classes or [], test_root
        self.folds, self.fold, self.reused_ids = folds, fold or 0, bool(reused_ids)
        self.more_roots, self.transform = more_roots or [], transform
        self._draws: dict[tuple[str, int], list[Draw]] = {}

    @property
    def seed(self) -> int:
        """The `seed` argument, or else the seed of the latest `seed_everything` call, which Lightning exports."""
        return int(os.environ.get("PL_GLOBAL_SEED", DEFAULT_SEED)) if self._seed is None else self._seed

    @seed.setter
    def seed(self, seed: int | None) -> None:
        self._seed = seed

    @cached_property
    def collection(self) -> Collection:
        return self.with_other_sets(self.own_photos)

    @cached_property
    def own_photos(self) -> Collection:
        """Those of `root`, split."""
        folder = photo_folder(self.root)
        collection = load_collection(folder, self.image_size, self.shares, self.split_seed, self.skip_bad)
        if self.folds is not None:
            collection = rotated(collection, self.folds, self.fold, self.shares, self.split_seed)
        if self.novel_classes:
            collection = with_held_out_classes(collection, self.novel_classes, self.val_classes)
        parts = ("train", "val") if self.novel_classes else PARTS
        collection = with_every_part(collection, parts, self.shares, self.split_seed, self.skip_bad)
        require_every_class_in_every_part(collection.table, collection.classes_of("train"), parts)
        return collection

    def keep_split(self, trained: list[str], validated: list[str]) -> None:
        """Take the split of a checkpoint, from the digests of its photos. Call it before any episode is drawn."""
        self.collection = self.with_other_sets(with_earlier_split(self.own_photos, trained, validated))

    def with_other_sets(self, collection: Collection) -> Collection:
        if self.test_root is not None:
            collection = with_test_set(collection, self._read(self.test_root), self.reused_ids)
        for number, root in enumerate(self.more_roots, 2):
            collection = with_training_set(collection, self._read(root), f"set {number}/")
        return collection

    def _read(self, root: str) -> Collection:
        return read_collection(photo_folder(root), self.image_size, self.skip_bad)

    @property
    def classes(self) -> list[str]:
        """The classes that training sees."""
        return self.own_photos.classes_of("train")

    @cached_property
    def seen(self) -> Seen:
        """What a checkpoint records of the training and validation photos."""
        return seen_in(self.collection)

    @property
    def has_new_classes(self) -> bool:
        """Whether any episode has classes beyond `classes`."""
        return self.is_unseen() or bool(self.more_roots)

    @cached_property
    def known_rows(self) -> np.ndarray:
        """The training photos that a head for `classes` is fitted to: all of them, or a sample of a large set."""
        photos = self.collection.part("train")
        photos = photos[photos.label.isin(self.classes)].sample(frac=1, random_state=0)
        each = max(1, min(KNOWN_OF_A_CLASS, KNOWN_IN_ALL // len(self.classes)))
        return np.sort(photos.groupby("label").head(each).index)

    def is_unseen(self, part: str = "test") -> bool:
        """Whether the part's classes are new to training, or from another data set."""
        return bool({"train": None, "val": self.val_classes, "test": self.novel_classes or self.test_root}[part])

    @cached_property
    def sampling(self) -> Sampling:
        unseen_parts = [part for part in PARTS if self.is_unseen(part)]
        return Sampling(self.collection, self.way, self.shot, self.queries, self.asked_support, unseen_parts)

    def rng(self, part: str, *place: int) -> np.random.Generator:
        epoch = self.trainer.current_epoch if self.trainer and part == "train" else 0
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(PARTS.index(part), epoch, *place)))

    def draws(self, part: str) -> list[Draw]:
        """The episodes of validation or of the test, which are the same every time."""
        key = part, self.seed
        if key not in self._draws:
            self.sampling.require(part)
            places = range(self.episode_counts[part])
            self._draws[key] = [self.sampling.samplers[part].draw(self.rng(part, index)) for index in places]
        return self._draws[key]

    @property
    def is_pretraining(self) -> bool:
        return bool(self.trainer and getattr(self.trainer.lightning_module, "command", None) == "pretrain")

    def rows_used(self, part: str) -> np.ndarray:
        """The photos that the part's loader can yield."""
        if self.is_pretraining:
            return PlainBatches(self).rows(part)
        if part == "train":
            return self.collection.part(part).index.to_numpy()
        return np.unique([np.hstack([draw.support, draw.query]) for draw in self.draws(part)])

    def photos(
        self,
        rows: np.ndarray,
        labels: np.ndarray,
        rng: np.random.Generator | None = None,
        features: FeatureSource | None = None,
    ) -> Batch:
        """The photos in `rows`, to be augmented if there is an `rng`; or else their features."""
        if features:
            return Features(features(rows), torch.tensor(labels), torch.tensor(rows))
        pixels = channels_first(self.collection.pixels(rows))
        augmentation = draw_augmentation(len(rows), *self.augmentation, rng) if rng else None
        return Photos(pixels, torch.tensor(labels), torch.tensor(rows), augmentation)

    def episode(
        self, draw: Draw, rng: np.random.Generator | None = None, features: FeatureSource | None = None
    ) -> Episode:
        support, query = (
            self.photos(rows.ravel(), np.arange(len(rows)).repeat(rows.shape[1]), rng, features)
            for rows in (draw.support, draw.query)
        )
        return Episode(torch.tensor(draw.classes), support, query)

    def batches(self, part: str) -> DataLoader:
        if self.is_pretraining:
            return PlainBatches(self).loader(part)
        self.sampling.require(part)
        return self.loader(part, self.episode_counts[part], self._nth_episode)

    def _nth_episode(self, part: str, features: FeatureSource | None, index: int) -> Episode:
        if part != "train":
            return self.episode(self.draws(part)[index], None, features)
        rng, samplers = self.rng(part, index), self.sampling.training_samplers
        turn = index + self.episode_counts[part] * (self.trainer.current_epoch if self.trainer else 0)
        return self.episode(samplers[turn % len(samplers)].draw(rng), rng, features)

    def loader(self, part: str, length: int, make: Callable[..., Episode | Batch]) -> DataLoader:
        """Batches are only gathered from the cache, so worker processes would gain nothing."""
        places, features, pin = range(length), None, False
        if (trainer := self.trainer) and trainer.state.status == TrainerStatus.RUNNING:
            if feature_source := getattr(trainer.lightning_module, "feature_source", None):
                features = feature_source(part)
            if features and self.transform and part == "train":
                raise UserError("--data.transform cannot be used with a frozen backbone, which sees each photo once.")
            pin = trainer.strategy.root_device.type == "cuda" and not features
            if part == "train":  # Ranks take turns, and all make the same number of steps.
                ranks = trainer.world_size
                places = range(trainer.global_rank, max(1, length // ranks) * ranks, ranks)
        return DataLoader(places, None, collate_fn=partial(make, part, features), pin_memory=pin)  # type: ignore[arg-type]

    def train_dataloader(self) -> DataLoader:
        return self.batches("train")

    def val_dataloader(self) -> DataLoader:
        return self.batches("val")

    def test_dataloader(self) -> DataLoader:
        return self.batches("test")

    def predict_dataloader(self) -> DataLoader:
        return self.test_dataloader()

    def on_after_batch_transfer(self, batch: Episode | Batch, dataloader_idx: int) -> Episode | Batch:
        return batch.prepared(self.transform)
