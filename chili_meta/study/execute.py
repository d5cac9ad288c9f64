"""Jobs run in this process, or on Ray. Each yields its job with an error's text, or with None."""

import contextlib
import gc
import io
import logging
import os
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from chili_meta.callbacks.checkpoints import RESUME
from chili_meta.errors import Diverged, UserError, require_extra
from chili_meta.output.files import write_text
from chili_meta.process import prepare_process
from chili_meta.runs.episodic import with_episodes
from chili_meta.runs.meta import MetaRun
from chili_meta.runs.options import inline
from chili_meta.runs.pretrain import PretrainingRun
from chili_meta.runs.run import Run
from chili_meta.runs.settings import Settings
from chili_meta.study.grid import Cluster
from chili_meta.study.plan import Job
from chili_meta.study.results import ERROR

RETRIES = 3


def run_job(job: Job, pretraining_error: str | None = None) -> str | None:
    if pretraining_error:
        return "its pretraining failed"
    prepare_process()
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            run = build_run(job)
            if run.folder != job.folder:
                raise UserError(
                    "The photos or the code have changed since the study was planned. Run the command again."
                )
            run.complete()
        (job.folder / ERROR).unlink(missing_ok=True)
    except Exception as error:  # Whatever stops one cell must not stop the rest.
        with contextlib.suppress(UserError, OSError):
            if isinstance(error, Diverged):  # A grid of these would fill the disk with points that lead nowhere.
                (job.folder / RESUME).unlink(missing_ok=True)
            write_text(job.folder / ERROR, traceback.format_exc())
        return str(error) if isinstance(error, UserError) else repr(error)
    finally:
        run = None  # type: ignore[assignment]
        gc.collect()  # A trainer's reference cycles hold its weights.
    return None


def build_run(job: Job) -> Run:
    if job.command == "pretrain":
        return PretrainingRun([inline(job.config)])
    args = [inline(job.config)]
    return MetaRun(with_episodes(Settings("meta", args), args, None), job.figures, job.weights)


def in_process(jobs: list[Job]) -> Iterator[tuple[Job, str | None]]:
    errors: dict[Path, str | None] = {}
    for job in jobs:
        errors[job.folder] = run_job(job, errors.get(job.pretraining.folder) if job.pretraining else None)
        yield job, errors[job.folder]


def on_ray(jobs: list[Job], cluster: Cluster) -> Iterator[tuple[Job, str | None]]:
    """Ray orders the jobs, since a cell takes its pretraining's outcome, and repeats those whose worker dies."""
    require_extra("ray", "ray")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if cluster.address == "local":  # Ray's one switch for listening on loopback alone, on any system.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    try:
        context = ray.init(cluster.address, log_to_driver=False, logging_level=logging.ERROR, include_dashboard=False)
    except (ConnectionError, ValueError) as error:
        raise UserError(f"Cannot reach Ray at --ray.address {cluster.address}: {error}") from error
    with context:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus = float(any("GPU" in node for node in nodes)) if cluster.gpus is None else cluster.gpus
        if not any(node.get("GPU", 0) >= gpus and node.get("CPU", 0) >= cluster.cpus for node in nodes):
            raise UserError(f"No node of the cluster has {gpus:g} GPUs and {cluster.cpus:g} cores for a run.")
        # max_calls=0 keeps a GPU worker, with its imports and kernels, for the next job.
        task: Any = ray.remote(num_gpus=gpus, num_cpus=cluster.cpus, max_retries=RETRIES, max_calls=0)(run_job)
        outcomes: dict[Path, ray.ObjectRef] = {}
        for job in jobs:
            outcomes[job.folder] = task.remote(job, outcomes.get(job.pretraining.folder) if job.pretraining else None)
        waiting = {outcomes[job.folder]: job for job in jobs}
        while waiting:
            (outcome,), _ = ray.wait(list(waiting))
            try:
                failure = ray.get(outcome)
            except ray.exceptions.RayError as error:
                failure = str(error).strip().splitlines()[-1]
            job = waiting.pop(outcome)
            yield (
                job,
                failure or (None if job.finished else f"it ran, but {job.folder} is not shared with this machine"),
            )
