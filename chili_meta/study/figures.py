"""Figures 4 to 10 of the paper, as far as a study's finished cells allow."""

import math
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from chili_meta.analysis.figures import Drawing, confusion_drawing, tsne_drawing, wrapped
from chili_meta.analysis.gradcam import overlaid
from chili_meta.data.source import SYNTHETIC
from chili_meta.output.files import GRAD_CAM_DATA, TSNE_DATA
from chili_meta.study.results import Study, by_seed, label_cells
from chili_meta.study.tables import Model, backbone_models, method_models, title_of

MAX_CLASSES_SHOWN = 8
LEGEND_WIDTH = 54  # Characters.


class Numbered(NamedTuple):
    name: str
    caption: str
    drawing: Drawing


def paper_figures(study: Study) -> list[Numbered]:
    kinds = accuracy_figures, confusion_figures, tsne_figures, grad_cam_figures
    return [marked(figure, study) for kind in kinds for figure in kind(study)]


def marked(figure: Numbered, study: Study) -> Numbered:
    """As synthetic, if it is."""
    title = "\n".join(filter(None, [figure.drawing.title, SYNTHETIC * study.record["synthetic"]]))
    return figure._replace(drawing=figure.drawing._replace(title=title))


def compared(study: Study, first_number: int) -> list[tuple[int, str]]:
    """The baseline backbone and the last of Table 2, each with its figure's number."""
    names = [backbone for _, backbone in backbone_models(study).values()]
    return list({names[0]: (first_number, names[0]), names[-1]: (first_number + 1, names[-1])}.values())


def accuracy_figures(study: Study) -> Iterator[Numbered]:
    for number, subject, models in [(4, "backbones", backbone_models(study)), (5, "methods", method_models(study))]:
        models = {label_cells(title, study.of(*model)): model for title, model in models.items()}
        if len(points := seed_accuracies(study, models)):
            caption = (
                f"Figure {number}. Accuracy of the {subject}: mean and standard deviation over seeds, and each seed."
            )
            yield Numbered(f"figure{number}_{subject}", caption, error_bars(points, list(models)))


def seed_accuracies(study: Study, models: dict[str, Model]) -> pd.DataFrame:
    rows = [
        (title, shot, 100 * accuracy)
        for title, model in models.items()
        for shot in study.grid.shots
        for accuracy in by_seed(study.counts_of(*model, shot))
    ]
    return pd.DataFrame(rows, columns=["model", "Shots", "Accuracy (%)"])


def error_bars(points: pd.DataFrame, order: list[str]) -> Drawing:
    column_count = max(1, min(3 if len(order) == 3 else 2, LEGEND_WIDTH // max(map(len, order))))

    def draw(figure: Figure) -> None:
        axes, count = figure.subplots(), len(order)
        shared = {"x": "Shots", "y": "Accuracy (%)", "hue": "model", "hue_order": order, "ax": axes}
        shared["palette"] = sns.color_palette("colorblind", count)
        sns.stripplot(points, dodge=True, jitter=False, alpha=0.35, size=4, legend=False, **shared)
        sns.pointplot(
            points,
            **{"errorbar": "sd", "capsize": 0.08, "dodge": 0.8 - 0.8 / count, "linestyle": "none", "markersize": 5},
            **{"markers": ["osD^vPX"[index % 7] for index in range(count)], "err_kws": {"linewidth": 1.4}},
            **shared,
        )
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=column_count, frameon=False)
        axes.legend().remove()
        low, high = axes.get_ylim()
        axes.set_ylim(low, min(high, 100 + (100 - low) / 25))
        axes.grid(axis="y", alpha=0.3)
        sns.despine(ax=axes)

    return Drawing(draw, "", (6, 3.8 + 0.25 * math.ceil(len(order) / column_count)))


def confusion_figures(study: Study) -> Iterator[Numbered]:
    method, shot = study.grid.methods[0], study.grid.shots[-1]
    for number, backbone in compared(study, 6):
        if len(study.counts_of(method, backbone, shot)):
            cells = study.of(method, backbone, shot)
            counts, name = np.sum([each["confusion"] for each in cells.results], 0), label_model(study, backbone, cells)
            caption = (
                f"Figure {number}. Confusion of {name} at {shot} shots, summed over "
                f"{cells.seed.nunique()} seeds ({counts.sum():,} queries)."
            )
            yield Numbered(
                f"figure{number}_confusion", caption, confusion_drawing(counts, cells.results.iloc[0]["classes"], name)
            )


def label_model(study: Study, backbone: str, cells: pd.DataFrame) -> str:
    """Return the title of a figure that shows `cells`, which are of the first method on `backbone`."""
    return label_cells(f"{title_of(study.grid.methods[0])} on {title_of(backbone)}", cells)


class FigureData(NamedTuple):
    title: str
    arrays: dict[str, np.ndarray]


def shared_arrays(study: Study, backbones: list[str], name: str) -> tuple[str, dict[str, FigureData]]:
    """Each backbone's figure data from one shot and seed, so that the photos are the same; and which those are."""
    found = {backbone: paths for backbone in backbones if (paths := study.arrays(backbone, name))}
    places = {place for paths in found.values() for place in paths}
    if not places:
        return "", {}
    shot, seed = max(places, key=lambda place: (sum(place in paths for paths in found.values()), place[0], -place[1]))
    arrays = {}
    for backbone, paths in found.items():
        if path := paths.get((shot, seed)):
            cell = study.done[study.done.folder == path.relative_to(study.out).parts[0]]
            with np.load(path) as file:
                arrays[backbone] = FigureData(label_model(study, backbone, cell), dict(file))
    return f"{shot} shots, seed {seed}", arrays


def tsne_figures(study: Study) -> Iterator[Numbered]:
    place, arrays = shared_arrays(study, [backbone for _, backbone in compared(study, 8)], TSNE_DATA)
    for number, backbone in compared(study, 8):
        if backbone in arrays:
            title, data = arrays[backbone]
            caption = f"Figure {number}. t-SNE of the test photos as {title} embeds them ({place})."
            drawing = tsne_drawing(data["points"], list(data["labels"]), sorted(set(data["labels"])), title)
            yield Numbered(f"figure{number}_tsne", caption, drawing)


def grad_cam_figures(study: Study) -> Iterator[Numbered]:
    place, arrays = shared_arrays(study, [backbone for _, backbone in backbone_models(study).values()], GRAD_CAM_DATA)
    if not arrays:
        return
    first = next(iter(arrays.values())).arrays
    photos, labels = first["photos"][:MAX_CLASSES_SHOWN], first["labels"]

    def draw(figure: Figure) -> None:
        grid = figure.subplots(len(photos), 1 + len(arrays), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
        for axes, title in zip(grid[0], ["Photo", *(data.title for data in arrays.values())], strict=True):
            axes.set_title(textwrap.fill(title, 16), size=10)
        for row, photo in enumerate(photos):
            grid[row, 0].imshow(photo)
            grid[row, 0].set_ylabel(wrapped(labels[row], 14), size=10)
            for axes, (_, data) in zip(grid[row, 1:], arrays.values(), strict=True):
                axes.imshow(overlaid(photo / 255, data["heats"][row].astype(float)))
                axes.set_xlabel(" ".join(data["captions"][row].split()), size=8)

    caption = f"Figure 10. Grad-CAM for each photo's true class (red is evidence), over the model's answer ({place})."
    yield Numbered("figure10_grad_cam", caption, Drawing(draw, "", (1.9 + 1.6 * len(arrays), 1.1 + 1.7 * len(photos))))
