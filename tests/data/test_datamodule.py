import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GroupKFold, cross_val_score
from torchvision.transforms.v2 import functional as reference

from chili_meta.data.augment import augment, draw_augmentation
from chili_meta.data.datamodule import LeafDataModule
from chili_meta.data.pretraining import PlainBatches


def module(root, kind=LeafDataModule, **settings):
    return kind(str(root), **{"image_size": 64, "shot": 2, "queries": 2, "test_episodes": 5} | settings)


def rows_of_test(data):
    return [episode.support.rows.tolist() + episode.query.rows.tolist() for episode in data.test_dataloader()]


def test_batched_augmentation_equals_torchvision_photo_by_photo():
    photos, draws = torch.rand(12, 3, 8, 8), draw_augmentation(12, 0.5, 0.7, 0.4, np.random.default_rng(0))
    for photo, (flip, brightness, contrast, saturation), found in zip(
        photos, draws.tolist(), augment(photos, draws), strict=True
    ):
        expected = reference.adjust_brightness(reference.horizontal_flip(photo) if flip else photo, brightness)
        expected = reference.adjust_saturation(reference.adjust_contrast(expected, contrast), saturation)
        torch.testing.assert_close(found, expected)


def test_each_photo_gets_its_own_draw_at_the_papers_rates():
    draws = draw_augmentation(20_000, *LeafDataModule().augmentation, np.random.default_rng(0))
    assert draws[:, 0].mean() == pytest.approx(0.5, abs=0.01)
    assert (draws[:, 1:] != 1).any(1).float().mean() == pytest.approx(0.3, abs=0.01)


def test_only_training_photos_are_augmented_and_labels_follow_the_classes(leaves):
    data = module(leaves, way=2)
    assert next(iter(data.train_dataloader())).support.augmentation.shape == (4, 4)
    for episode in [*data.val_dataloader(), *data.test_dataloader()]:
        for photos in episode.prepared()[1:]:
            table = data.collection.table.iloc[photos.rows.numpy()]
            assert [data.classes[index] for index in episode.classes[photos.labels]] == list(table.label)
            assert np.allclose(photos.pixels.permute(0, 2, 3, 1), data.collection.cache.pixels(table.digest) / 255)


def test_test_episodes_depend_on_the_seed_and_not_on_the_training(leaves):
    first = rows_of_test(module(leaves))
    assert rows_of_test(module(leaves, train_episodes=7, val_episodes=1, jitter=0, image_size=32)) == first
    assert rows_of_test(module(leaves, seed=43)) != first
    assert module(leaves, seed=43).collection.digest == module(leaves).collection.digest


def test_support_comes_from_training_plants_only_where_held_out_ones_are_too_few(leaves):
    assert [module(leaves, shot=shot).sampling.support_from for shot in (3, 4)] == ["held_out", "train"]


def test_pretraining_sees_each_training_photo_once_an_epoch_and_no_other(leaves):
    data = module(leaves, batch_size=12)
    for part in ("train", "val"):
        loader = PlainBatches(data).loader(part)
        assert sorted(row for batch in loader for row in batch.rows.tolist()) == list(data.collection.part(part).index)


def test_drawn_plants_resemble_themselves_and_mean_colour_does_not_give_the_class():
    collection = LeafDataModule(image_size=32).collection
    table = collection.table
    colours = collection.cache.pixels(table.digest).mean((1, 2))
    forest = RandomForestClassifier(30, random_state=0)
    assert collection.synthetic
    assert cross_val_score(forest, colours, table.label, groups=table.group, cv=GroupKFold(4)).mean() < 0.45
    assert cross_val_score(forest, colours / colours.sum(1, keepdims=True), table.group, cv=2).mean() > 0.5
