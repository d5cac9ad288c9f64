"""The figures of one run."""

import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import matplotlib
import numpy as np
import seaborn as sns
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from chili_meta.analysis.gradcam import overlaid

DPI = 200
WIDTH = 4.8  # Inches: at this width the text can still be read on a TensorBoard card.
MAX_ANNOTATED, MAX_CONFUSED = 25, 100  # Classes.
MAX_WIDTH = 256  # Of an embedding in t-SNE and the projector.
MAX_COLOURS = 10  # That can be told apart.
# Dollar signs in a class name are not TeX, and journals refuse Type 3 fonts.
STYLE: Any = {"text.parse_math": False, "font.size": 11, "pdf.fonttype": 42}


class Explained(NamedTuple):
    """One photo with its Grad-CAM."""

    photo: np.ndarray  # (height, width, 3)
    heat: np.ndarray  # (height, width), 0 to 1
    caption: str


class Drawing(NamedTuple):
    draw: Callable[[Figure], None]
    title: str
    size: tuple[float, float]

    def render(self, kind: Literal["png", "pdf"] = "png") -> bytes:
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure, file = Figure(self.size, DPI, layout="constrained"), io.BytesIO()
            FigureCanvasAgg(figure)  # Without one, each label that is measured keeps a whole image of its own.
            if lines := [textwrap.fill(line, int(self.size[0] * 10)) for line in self.title.splitlines()]:
                figure.suptitle("\n".join(lines), size=12)
            self.draw(figure)
            figure.savefig(file, format=kind)
        return file.getvalue()


def wrapped(name: str, width: int = 18) -> str:
    return textwrap.fill(name.replace("_", " "), width, max_lines=3, placeholder="…")


def one_line(name: str, width: int = 32) -> str:
    """Shortened in the middle, since the names of one crop's classes differ at their end."""
    name = name.replace("_", " ")
    return name if len(name) <= width else f"{name[: width // 3]}…{name[width // 3 - width + 1 :]}"


def confusion_drawing(counts: np.ndarray, classes: list[str], title: str) -> Drawing:
    """Each true class's row as percentages; a class that was never asked stays blank."""
    totals = counts.sum(1, keepdims=True)
    shares = 100 * counts / np.where(totals, totals, np.nan)
    shown = np.sort(np.argsort(shares.diagonal(), kind="stable")[:MAX_CONFUSED])
    if len(shown) < len(classes):
        title += f"\nThe {len(shown)} least accurate of {len(classes)} classes"
    few = len(shown) <= MAX_ANNOTATED
    names = [wrapped(classes[index], 24) if few else one_line(classes[index]) for index in shown]

    def draw(figure: Figure) -> None:
        axes = sns.heatmap(
            shares[np.ix_(shown, shown)],
            **{"vmin": 0, "vmax": 100, "cmap": "Blues", "annot": few, "fmt": ".1f"},
            **{"xticklabels": names, "yticklabels": names, "cbar_kws": {"label": "% of the true class"}},
            ax=figure.subplots(),
        )
        axes.set(xlabel="Predicted", ylabel="True")
        axes.tick_params("y", rotation=0)
        if not few:
            axes.tick_params(labelsize=8)
        elif len(names) > 4 or max(map(len, names)) > 10:
            axes.set_xticklabels(names, rotation=40, ha="right", rotation_mode="anchor")

    labels = max(0, min(24, max(map(len, names))) - 8) / 12
    width = WIDTH + labels + (0.5 * max(0, len(names) - 3) if few else 0.13 * len(names))
    return Drawing(draw, title, (width, width - 0.3))


def curves_drawing(curves: dict[str, dict[int, float]], title: str) -> Drawing:
    """Loss and accuracy by optimiser step, from tags such as loss/train and accuracy/val."""

    def draw(figure: Figure) -> None:
        for axes, figure_name in zip(figure.subplots(2, sharex=True), ("loss", "accuracy"), strict=True):
            for part, name, style in [("train", "Training plants", "-"), ("val", "Validation plants", "o--")]:
                points = curves.get(f"{figure_name}/{part}", {})
                axes.plot(list(points), list(points.values()), style, label=name)
            axes.set_ylabel(figure_name.capitalize())
            axes.grid(alpha=0.3)
        axes.set_xlabel("Step")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)

    return Drawing(draw, title, (WIDTH, 5.6))


def principal_components(embeddings: np.ndarray) -> np.ndarray:
    """Embeddings (count, width), narrowed if they are very wide."""
    if embeddings.shape[1] <= MAX_WIDTH:
        return embeddings
    return PCA(min(MAX_WIDTH, len(embeddings)), random_state=0).fit_transform(embeddings)


def tsne(embeddings: np.ndarray) -> np.ndarray:
    """(count, width) to (count, 2)."""
    # scikit-learn needs a perplexity below the count, and its PCA start fails on identical embeddings.
    start = "pca" if np.ptp(embeddings, axis=0).any() else "random"
    return TSNE(perplexity=min(30, max(1, (len(embeddings) - 1) / 3)), init=start, random_state=0).fit_transform(
        embeddings
    )


def tsne_drawing(points: np.ndarray, labels: Sequence[str], classes: list[str], title: str) -> Drawing:
    """Where there are more classes than colours, each also has a number, which is written at its middle."""
    numbered = len(classes) > MAX_COLOURS
    names = [f"{n} {one_line(name)}" if numbered else wrapped(name, 40) for n, name in enumerate(classes, 1)]
    width = 2.5 * WIDTH if numbered else WIDTH
    columns = max(1, int(width * 10) // (min(40, max(map(len, names))) + 5))

    def draw(figure: Figure) -> None:
        axes, handles = figure.subplots(), []
        colours = sns.color_palette("colorblind")
        scatter = partial(axes.scatter, s=45, alpha=0.85, edgecolor="white", linewidth=0.5)
        for index, name in enumerate(classes):
            own = points[np.asarray(labels) == name]
            handles.append(scatter(*own.T, color=colours[index % MAX_COLOURS], marker="osD^vPX"[index % 7]))
            if numbered and len(own):
                axes.annotate(str(index + 1), tuple(np.median(own, axis=0)), ha="center", va="center", weight="bold")
        figure.legend(handles, names, loc="outside lower center", frameon=False, ncols=columns, columnspacing=0.8)
        axes.set(xticks=[], yticks=[])

    return Drawing(draw, title, (width, width + 0.25 * (len(classes) // columns)))


def grad_cam_drawing(examples: Sequence[Explained], title: str) -> Drawing:
    """Photos above their overlays."""

    def draw(figure: Figure) -> None:
        grid = figure.subplots(2, len(examples), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
        for (above, below), example in zip(grid.T, examples, strict=True):
            above.imshow(example.photo)
            below.imshow(overlaid(example.photo, example.heat))
            below.set_xlabel(example.caption)
        grid[0, 0].set_ylabel("Photo")
        grid[1, 0].set_ylabel("Evidence (red)")
        figure.supxlabel("The model's answer and its confidence", size=11)

    return Drawing(draw, title, (WIDTH, 4.6))
