"""Small models, cross-validated by plant, that show what labels can be guessed from."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from chili_meta.analysis.intervals import interval_over_plants
from chili_meta.data.collection import Collection
from chili_meta.output.arrays import load_arrays, save_arrays

FOLDS = 5
MAX_PROBED = 2000  # Enough to place an accuracy within about 2 points.
FAR_ABOVE_CHANCE = 0.3  # Of the way from chance to 100%.


class Probe(NamedTuple):
    accuracy: float
    chance: float  # The accuracy of always naming the commonest class.
    far_above_chance: bool


def can_cross_validate(photos: pd.DataFrame) -> bool:
    """Whether two classes have enough plants that no fold is left with a single class to learn from."""
    return photos.group.nunique() >= FOLDS and (photos.groupby("label").group.nunique() >= 3).sum() >= 2


def held_out_probabilities(model: Any, features: np.ndarray, photos: pd.DataFrame) -> pd.DataFrame:
    """A row for each photo and a column for each class, from a model that never saw the photo's plant."""
    classes, labels = np.unique(photos.label.to_numpy(str), return_inverse=True)
    # Folds by plant, dealt out class by class, so that each class's plants are spread over all folds.
    plants = pd.Series(labels).groupby(photos.group.to_numpy()).first().sample(frac=1, random_state=0)
    folds = photos.group.map(pd.Series(np.arange(len(plants)) % FOLDS, plants.sort_values(kind="stable").index))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Number of classes in training fold|The number of unique classes")
        found = cross_val_predict(model, features, labels, groups=folds, cv=GroupKFold(FOLDS), method="predict_proba")
    return pd.DataFrame(found, photos.index, classes)


def probe(features: np.ndarray, photos: pd.DataFrame) -> Probe | None:
    """How well `features` (photos, width) alone give the label; None if they never vary or plants are too few."""
    if not can_cross_validate(photos) or (features == features[0]).all():
        return None
    forest = RandomForestClassifier(60, random_state=0)
    correct = held_out_probabilities(forest, features, photos).idxmax(axis=1) == photos.label
    accuracy, chance = float(correct.mean()), float(photos.label.value_counts(normalize=True).max())
    lowest, _ = interval_over_plants(correct, photos.group, photos.index) or (0, 1)
    return Probe(accuracy, chance, lowest > chance and accuracy > chance + FAR_ABOVE_CHANCE * (1 - chance))


def probed_photos(collection: Collection) -> pd.DataFrame:
    return collection.table.sample(min(len(collection.table), MAX_PROBED), random_state=0).sort_index()


def border_probe(collection: Collection) -> Probe | None:
    """Every run reports it, so it is kept."""
    path = collection.cache.folder / "borders" / f"{collection.cache.size}px-{collection.digest}"
    if kept := load_arrays(path, *Probe._fields):
        return Probe(*(value.item() for value in kept))
    if found := probe_borders(collection):
        save_arrays(path, {name: np.array(value) for name, value in found._asdict().items()})
    return found


def find_shortcut(collection: Collection) -> dict[str, float] | None:
    """Return the border probe's `accuracy` and `chance` if the accuracy is far above chance, and else None."""
    border = border_probe(collection)
    return {"accuracy": border.accuracy, "chance": border.chance} if border and border.far_above_chance else None


def probe_borders(collection: Collection) -> Probe | None:
    """From eight pixels of the thumbnail: its corners and the middles of its sides."""
    photos = probed_photos(collection)
    thumbnails = np.stack([*map(collection.cache.thumbnail, photos.digest)])
    middle = thumbnails.shape[1] // 2
    rows, columns = [0, 0, 0, middle, middle, -1, -1, -1], [0, middle, -1, 0, -1, 0, middle, -1]
    return probe(thumbnails[:, rows, columns].reshape(len(photos), -1), photos)


def capture_days(photos: pd.DataFrame) -> pd.Series:
    return pd.to_datetime(photos.taken, unit="s").dt.strftime("%Y-%m-%d").fillna("")


def exif_probes(collection: Collection) -> dict[str, Probe | None]:
    """From the capture date alone, and from the camera alone. Having none is a clue like any other value."""
    photos = probed_photos(collection)
    clues = {"date": capture_days(photos), "camera": photos.camera}
    return {name: probe(pd.factorize(values, sort=True)[0][:, None], photos) for name, values in clues.items()}


def rank_suspects(embeddings: np.ndarray, photos: pd.DataFrame) -> pd.DataFrame:
    """The photos, least likely label first, with the class that each looks like."""
    # At unit length the default regularisation is strong, so that the model does not learn the wrong labels.
    model = make_pipeline(StandardScaler(), Normalizer(), LogisticRegression(max_iter=500))
    probabilities = held_out_probabilities(model, embeddings, photos)
    own = probabilities.to_numpy()[np.arange(len(photos)), probabilities.columns.get_indexer(photos.label)]
    ranked = photos.assign(looks_like=probabilities.idxmax(axis=1), label_probability=own)
    return ranked.sort_values("label_probability", kind="stable")
