"""How long the rest of a study will take."""

import pkgutil
import time
from datetime import timedelta

import torch

from chili_meta.encoders.build import build_encoder
from chili_meta.encoders.precision import choose_accelerator, fastest_precision
from chili_meta.encoders.spec import EncoderSpec
from chili_meta.learners.gradient import GradientLearner
from chili_meta.study.plan import Job, Plan

FORWARD = 0.3  # Of a forward and backward pass.
PROBE_PHOTOS = {"cpu": 8, "cuda": 48}


def photo_passes(job: Job, plan: Plan) -> float:
    """The job's work, as forward and backward passes of one photo."""
    data, epochs = job.config["data"], max(0, job.config["trainer"]["max_epochs"] or 0)
    photos = plan.data.collection.table.split.value_counts()
    if plan.pretraining["model"]["frozen"]:  # Its features are computed once, so jobs cost about the same.
        return 1
    if job.command == "pretrain":
        return epochs * (photos["train"] + FORWARD * photos["val"])
    support, queries = data["way"] * data["shot"], data["way"] * data["queries"]
    if issubclass(pkgutil.resolve_name(job.config["model"]["class_path"]), GradientLearner):
        evaluation = (epochs * data["val_episodes"] + data["test_episodes"]) * (support + FORWARD * queries)
    else:
        evaluation = FORWARD * (epochs * photos["val"] + photos["test"])
    return epochs * data["train_episodes"] * (support + queries) + evaluation


def probe(plan: Plan) -> float:
    """The seconds that one pass takes on this machine."""
    device, size = torch.device(choose_accelerator(plan.pretraining["trainer"]["accelerator"])), plan.data.image_size
    network = build_encoder(EncoderSpec.of(plan.pretraining["model"] | {"image_size": size})).to(device)
    photos, seconds = torch.rand(PROBE_PHOTOS.get(device.type, 8), 3, size, size, device=device), []
    for _ in range(3):
        start = time.perf_counter()
        with fastest_precision(device):
            loss = network(photos).sum()
        loss.backward()
        loss.item()  # Waits for the device.
        seconds.append(time.perf_counter() - start)
    return min(seconds) / len(photos)


class TimeLeft:
    def __init__(self, plan: Plan, jobs: list[Job]) -> None:
        self.work = {job.folder: 1 + photo_passes(job, plan) for job in jobs}
        self.done, self.start = 0.0, time.monotonic()

    def after(self, job: Job, failed: bool) -> str:
        """At the pace so far."""
        self.done += self.work.pop(job.folder) * (not failed)
        return self.at((time.monotonic() - self.start) / self.done) if self.done else "unknown"

    def at(self, seconds_a_pass: float) -> str:
        return str(timedelta(seconds=round(seconds_a_pass * sum(self.work.values()))))
