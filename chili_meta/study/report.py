"""`chili-meta report`: a study's page, tables, figures and TensorBoard summary."""

import argparse
import io
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

from chili_meta.data.source import SYNTHETIC
from chili_meta.errors import some
from chili_meta.output.files import OUTPUT_MARK, write_bytes, write_text
from chili_meta.output.folder import OutputFolder
from chili_meta.output.page import Section, write_page
from chili_meta.output.tables import write_csv
from chili_meta.runs.layers import OUT
from chili_meta.runs.summary import list_warnings
from chili_meta.study.figures import paper_figures
from chili_meta.study.results import Study, format_epoch_0_count
from chili_meta.study.tables import Table, formatted, paper_tables

PAGE = "report.html"
OWN_NAME = re.compile(
    r"report\.html|table[2-6]\.(csv|md|tex)|events\.out\.tfevents\..*"
    r"|figure\d+_(backbones|methods|confusion|tsne|grad_cam)\.(png|pdf)"
)
READING = [
    "Accuracy, Std and CV are the mean, sample standard deviation and their ratio over seeds, in percent.",
    "95% low and high come from resampling the test plants, with the seeds pooled. All seeds are tested on the same "
    "plants, so Std and the t-tests show only what training adds to the uncertainty. A difference that should hold on "
    "new plants needs both a small Holm p and an interval without 0.",
    "Control is the pretrained model on the same queries without meta-learning: its own head, or for unseen classes "
    "the nearest support mean.",
    "Epoch 0 kept counts the runs in which no epoch validated better than the starting weights. Such a run tests the "
    "method's adaptation on the pretrained weights, without meta-training. --allow_epoch_0 false always keeps a "
    "trained epoch.",
    "Called healthy is the share of diseased queries given a class named healthy, in the episodes that offer one.",
    "The t-tests are two-sided and paired by seed. Effect size is the mean difference over its standard deviation. "
    "Holm p corrects for all tests of its table, and the star is for Holm p below 0.05.",
]


def report(args: list[str]) -> None:
    parser = argparse.ArgumentParser("chili-meta report", description="Report on a study, finished or not.")
    parser.add_argument("out", metavar="OUT", type=Path, nargs="?", default=OUT, help="the study's folder")
    write_report(parser.parse_args(args).out.expanduser())


def write_report(out: Path) -> None:
    study, files = Study.read(out), OutputFolder(out / "report", "report", unrecorded_files)
    with files.writing() as folder:
        write_files(study, folder)
    print("", *highlights(study), *files.notes, f"Open {files.paths[PAGE]}.", sep="\n", flush=True)


def unrecorded_files(folder: Path) -> list[Path]:
    marked = (folder / OUTPUT_MARK).exists()
    return [path for path in folder.iterdir() if marked and OWN_NAME.fullmatch(path.name)]


def write_files(study: Study, folder: Path) -> None:
    tables, figures = paper_tables(study), paper_figures(study)
    sections = [Section(table.title, tables=[formatted(table.rows)]) for table in tables]
    with SummaryWriter(str(folder)) as board:
        for table in tables:
            board.add_text(f"study/{table.name}", write_table(table, folder, study.record["synthetic"]))
            print(f"\n{table.title}\n{formatted(table.rows).to_string(index=False)}")
        pngs = [figure.drawing.render("png") for figure in figures]
        for figure, png in zip(figures, pngs, strict=True):
            write_bytes(folder / f"{figure.name}.png", png)
            write_bytes(folder / f"{figure.name}.pdf", figure.drawing.render("pdf"))
            pixels = np.array(Image.open(io.BytesIO(png)).convert("RGB").reduce(2))
            board.add_image(f"study/{figure.name}", pixels, dataformats="HWC")
    sections.append(Section("Reading the tables", READING))
    sections.append(
        Section("Figures", figures=[(png, figure.caption) for figure, png in zip(figures, pngs, strict=True)])
    )
    if len(missing := study.cells[study.cells.state != "done"]):
        sections.append(Section("Missing runs", tables=[missing[["folder", "state"]]]))
    write_page(folder / PAGE, "Few-shot study", highlights(study), sections)


def write_table(table: Table, folder: Path, synthetic: bool) -> str:
    """As CSV, LaTeX and Markdown. Returns the Markdown."""
    text, title = formatted(table.rows), table.title + f" ({SYNTHETIC})" * synthetic
    write_csv(folder / f"{table.name}.csv", table.rows.assign(**{"Data": "synthetic"} if synthetic else {}))
    caption = title.partition(". ")[2].replace("_", r"\_")
    latex = text.to_latex(index=False, escape=True, caption=caption, label=f"tab:{table.name}")
    write_text(folder / f"{table.name}.tex", latex.replace("<", "$<$"))
    markdown = f"**{title}**\n\n{text.to_markdown(index=False, disable_numparse=True)}\n"
    write_text(folder / f"{table.name}.md", markdown)
    return markdown


def highlights(study: Study) -> list[str]:
    config, states = study.record["config"], study.cells.state.value_counts()
    data, plants, folds = config["data"], study.record["plants"], study.grid.folds
    tested = f"{len(plants)} photos of {len(set(plants.values()))} plants" + (f", in {folds} folds" if folds else "")
    support = {result["support_from"].replace("_", "-").replace("train", "training") for result in study.done.results}
    lines = [
        SYNTHETIC if study.record["synthetic"] else f"Photos: {Path(data['root']).name}.",
        f"Meta runs: {', '.join(f'{count} {state}' for state, count in states.items())}.",
        f"Training: {data['image_size']} pixels, {config['pretrain']['trainer']['max_epochs']} pretraining epochs, "
        f"then {config['trainer']['max_epochs']} epochs of {data['train_episodes']} episodes.",
        f"Test: {data['test_episodes']} {data['way']}-way episodes a run, on {tested}"
        + (f" of {Path(data['test_root']).name}" if data["test_root"] else "")
        + "".join(f", with support from {each} plants" for each in support)
        + ".",
    ]
    if damaged := list(study.cells.folder[study.cells.state == "damaged"]):
        lines.append(f"These runs have damaged files, and the study's command makes them again: {some(damaged)}.")
    if any(result["plants_inferred"] for result in study.done.results):
        lines.append("The photos have no plant ids, so plants are inferred, and accuracies and intervals may flatter.")
    if study.done.kept_epoch_0.any():
        lines.append(f"{format_epoch_0_count(study.done)} runs kept epoch 0, so they are tested without meta-training.")
    return lines + list_study_warnings(study)


def list_study_warnings(study: Study) -> list[str]:
    """Return each kind of warning once, with the numbers of the first run that has it."""
    warnings_by_kind = defaultdict(list)
    for results in study.done.results:
        for warning in list_warnings(results):
            warnings_by_kind[warning.partition(":")[0]].append(warning)
    return [
        f"{warnings[0]} ({len(warnings)} of {len(study.done)} runs have this warning; its numbers are the first's.)"
        for warnings in warnings_by_kind.values()
    ]
