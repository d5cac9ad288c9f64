"""Meta runs on their unseen classes at 1, 5 and 10 shots: as they are, and with the support's labels shuffled.

Beside them is the nearest mean of a frozen, published network's pooled output, over the same episodes.
"""

import argparse
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from lightning.pytorch.utilities import move_data_to_device

from chili_meta.data.datamodule import LeafDataModule
from chili_meta.encoders.features import FeatureTable
from chili_meta.encoders.precision import choose_accelerator, fastest_precision
from chili_meta.process import prepare_process
from chili_meta.runs import checkpoint

DEVICE = torch.device(choose_accelerator("auto"))


class NearestMean:
    """What anyone can have in ten lines."""

    def __init__(self, name, data):
        sized = {"img_size": 224} if timm.get_pretrained_cfg(name).fixed_input_size else {}
        network = timm.create_model(name, pretrained=True, num_classes=0, **sized).eval().to(DEVICE)
        mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))

        @cache
        @torch.no_grad()
        def embed(row):
            photo = (torch.from_numpy(data.collection.pixels([row])) / 255 - mean) / std
            with fastest_precision(DEVICE):
                return network(photo.permute(0, 3, 1, 2).to(DEVICE))[0].float().cpu()

        self.embed = embed

    def correct(self, draw):
        """(way, queries)."""
        support, query = (torch.stack([*map(self.embed, rows.ravel())]).unflatten(0, rows.shape) for rows in draw[1:])
        return (torch.cdist(query, support.mean(1)).argmin(2) == torch.arange(len(query))[:, None]).numpy()


@torch.no_grad()
def accuracy(learner, data, shuffled):
    with fastest_precision(DEVICE):
        table, right = FeatureTable(learner.encoder, data.collection.cache), []

    def features(rows):
        with fastest_precision(DEVICE):
            return table[data.collection.digests[rows]]

    for draw in data.draws("test"):
        episode = data.episode(draw, features=None if learner.reads_pixels("test") else features)
        _, support, query = episode = move_data_to_device(episode, DEVICE).prepared()
        if shuffled:
            episode = episode._replace(
                support=support._replace(labels=support.labels[torch.randperm(len(support.labels))])
            )
        with fastest_precision(DEVICE):
            right.append((learner.scores(episode).argmax(1) == query.labels).float().mean().item())
    return 100 * np.mean(right)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="meta runs on the same photos and classes")
    parser.add_argument("--frozen", default="resnet50.tv_in1k")
    parser.add_argument("--episodes", type=int, default=50)
    args, rows, frozen = parser.parse_args(), [], None
    prepare_process()
    torch.manual_seed(0)
    for run in args.runs:
        saved = checkpoint.load(run, "meta")
        learner, config = checkpoint.meta_learner(saved).eval().to(DEVICE), saved["config"]
        for shot in (1, 5, 10):
            settings = config["data"] | {
                "shot": shot,
                "test_episodes": args.episodes,
                "seed": config["seed_everything"],
            }
            data = LeafDataModule(**settings)
            frozen = frozen or NearestMean(args.frozen, LeafDataModule(**settings | {"image_size": 224}))
            row = {"run": run.name, "shots": shot, "accuracy": accuracy(learner, data, False)}
            row["shuffled"] = accuracy(learner, data, True) if shot == 5 else None
            rows.append(row | {args.frozen: 100 * np.mean([frozen.correct(draw) for draw in data.draws("test")])})
    print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".1f"))


if __name__ == "__main__":
    main()
