"""What a run says as it starts and as it ends."""

import textwrap
from pathlib import Path
from typing import Any

from lightning import Trainer

from chili_meta.analysis.probes import find_shortcut
from chili_meta.callbacks.board import log_scalars, writer_of
from chili_meta.callbacks.hparams import log_hparams
from chili_meta.callbacks.titles import describe_epoch_0
from chili_meta.data.datamodule import LeafDataModule
from chili_meta.data.names import PARTS
from chili_meta.data.source import SYNTHETIC
from chili_meta.errors import some

SUPPORT = {
    "held_out": "support from other held-out plants",
    "train": "support from training plants",
}


def opening_summary(data: LeafDataModule) -> str:
    collection = data.collection
    parts = [f"{part} {len(collection.part(part))} ({collection.part(part).group.nunique()})" for part in PARTS]
    lines = [
        f"Data: {SYNTHETIC if collection.synthetic else data.root}",
        f"Classes: {some(data.classes, 8)}",
        *(
            f"Unseen classes in {part}: {some(collection.classes_of(part), 8)}"
            for part in collection.own_classes
            if data.is_unseen(part)
        ),
        f"Photos (plants): {', '.join(parts)}",
    ]
    if shortcut := find_shortcut(collection):
        lines.append(describe_shortcut(shortcut))
    return "\n".join(lines + collection.notes)


def describe_shortcut(shortcut: dict[str, float]) -> str:
    return (
        f"Shortcut: border pixels alone name the class of {shortcut['accuracy']:.0%} of the photos (chance "
        f"{shortcut['chance']:.0%}), so high accuracy may come from the background. `make audit` shows more."
    )


def list_warnings(results: dict[str, Any]) -> list[str]:
    """Return the lines that must accompany a run's accuracy wherever it is reported."""
    warnings = []
    if excluded_count := results.get("test_photos_excluded"):
        warnings.append(
            f"Not counted: {excluded_count} of the {excluded_count + results['test_photos']} test photos, because they "
            "or other photos of their plants trained the built-in weights."
        )
    if trained_count := results.get("test_photos_in_built_in_weights"):  # Only a run of format 1 counted them.
        warnings.append(
            f"Too high: {trained_count} of the {results['test_photos']} test photos trained the built-in weights. "
            "Run it again to exclude them."
        )
    if results["shortcut"]:
        warnings.append(describe_shortcut(results["shortcut"]))
    return warnings


def has_kept_epoch_0(results: dict[str, Any]) -> bool:
    return bool(results["validation"]) and results["validation"]["epoch"] == 0


def describe_run(results: dict[str, Any]) -> str:
    """Return a run's method, backbone, seed and episode size, and whether it kept epoch 0."""
    parts = [f"{results['method']} on {results['backbone']}", f"seed {results['seed']}"]
    if "accuracy" in results:
        parts.append(f"{results['way']}-way {results['shot']}-shot")
    if has_kept_epoch_0(results):
        parts.append(describe_epoch_0(results["command"] == "pretrain"))
    return ", ".join(parts)


def closing_summary(results: dict[str, Any], folder: Path) -> str:
    best, title, rows = results["validation"], describe_run(results), {}
    if "accuracy" in results:
        plants = f"{results['test_plants']} test {'groups (inferred)' if results['plants_inferred'] else 'plants'}"
        rows["Accuracy"] = with_interval(results["accuracy"], results["accuracy_interval"], plants)
        rows[results["control_name"]] = with_interval(results["control_accuracy"], results["control_interval"], plants)
        std, cv = percent(results["std_over_episodes"]), percent(results["cv_over_episodes"])
        rows["Test episodes"] = f"{results['test_episodes']}, {SUPPORT[results['support_from']]}"
        rows["Over episodes"] = f"standard deviation {std}, CV {cv}"
    if best:
        rows["Validation"] = f"{percent(best['accuracy'])} at epoch {best['epoch']}, the one kept"
    if has_kept_epoch_0(results) and results["command"] != "pretrain":
        rows["Validation"] += ": meta-training added nothing"
    if left_out := results.get("photos_left_out"):
        rows["Photos left out"] = f"{left_out}; left_out.csv says why"
    rows["Files"] = str(folder)
    if results["synthetic"]:
        title += f"\n{SYNTHETIC}"
    lines = [f"  {name:<20} {text}" for name, text in rows.items()]
    warnings = list_warnings(results) if "accuracy" in results else []
    return "\n".join(["", title, *lines, *warnings, ""])


def percent(share: float | None) -> str:
    return "not defined" if share is None else f"{share:.1%}"


def with_interval(accuracy: float | None, interval: list[float] | None, over: str) -> str:
    if accuracy is None:
        return "not defined, since no test photo counts"
    bounds = "not defined" if interval is None else " to ".join(map(percent, interval))
    return f"{percent(accuracy)} (95% interval {bounds} over {over})"


def log_summary(trainer: Trainer, results: dict[str, Any], folder: Path) -> None:
    """The closing summary as TensorBoard text, and the run as a row of the HParams table."""
    # Indented, Markdown shows it as it is.
    writer_of(trainer).add_text(
        "summary", textwrap.indent(closing_summary(results, folder), "    "), trainer.global_step
    )
    log_hparams(trainer, results["method"], episodic="accuracy" in results)
    if best := results["validation"]:
        log_scalars(trainer, {"kept/accuracy": best["accuracy"], "kept/epoch": best["epoch"]})
    for logger in trainer.loggers:
        logger.finalize("success")
