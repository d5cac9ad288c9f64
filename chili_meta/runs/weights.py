"""`chili-meta weights`: meta-train the built-in encoder's pooling, on folders of several crops."""

import argparse
import copy
from dataclasses import asdict
from pathlib import Path
from typing import cast

import numpy as np
import safetensors.torch
import torch
from lightning import Trainer, seed_everything

from chili_meta.callbacks.progress import WholeRunBar
from chili_meta.data.collection import Collection, read_collection
from chili_meta.data.crops import Crops, painted_set
from chili_meta.data.hashes import perceptual_hash
from chili_meta.encoders import build
from chili_meta.encoders.attention import AttentionEncoder
from chili_meta.encoders.features import FeatureTable
from chili_meta.encoders.precision import choose_device, describe_device, fastest_precision
from chili_meta.learners.ridge import Ridge
from chili_meta.output.kinds import POOLING_WEIGHTS
from chili_meta.output.overwrite import replace_file, require_replaceable
from chili_meta.runs.settings import usual_precision

WAY, SHOT, QUERIES = 5, 2, 4  # Few shots make a hard task, which carries over best.
EPOCHS, EPISODES = 12, 50
LEARNING_RATE = 3e-3
PAINTED = 40
SAMPLED = 50  # Photos of each crop, for the channels' statistics.


def weights(args: list[str]) -> None:
    parser = argparse.ArgumentParser("chili-meta weights", description="Meta-train the built-in encoder's pooling.")
    parser.add_argument("sets", metavar="SET", type=Path, nargs="+", help="a folder of labelled photos for each crop")
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="the .safetensors file to write")
    parser.add_argument("--painted", type=int, default=PAINTED, help="made-up diseases on each set's healthy leaves")
    parser.add_argument("--epochs", type=int, default=EPOCHS, help=f"of {EPISODES} episodes each")
    options = parser.parse_args(args)
    require_replaceable(options.out, POOLING_WEIGHTS)
    print(describe_device(choose_device()))
    crops = [read_collection(root.expanduser(), build.BUILT_IN.image_size, skip_bad=True) for root in options.sets]
    pooling = trained_encoder(crops, options.painted, options.epochs).projection
    replace_file(options.out, safetensors.torch.save(pooling.state_dict()), POOLING_WEIGHTS)
    print(f"Wrote {options.out}, from {len(pooling.trained_on):,} photos.")


def trained_encoder(
    crops: list[Collection], painted: int = PAINTED, epochs: int = EPOCHS, seed: int = 0
) -> AttentionEncoder:
    seed_everything(seed, verbose=False)
    made_up = [each for crop in crops if (each := painted_set(crop, painted, SHOT + QUERIES))]
    way = min(WAY, len(crops[0].classes))
    data = Crops(crops + made_up, way=way, shot=SHOT, queries=QUERIES, train_episodes=EPISODES, seed=seed)
    learner = Ridge(data.classes, lr=LEARNING_RATE, eps=1e-8, averaged_steps=1, **asdict(build.BUILT_IN))
    encoder = start_afresh(cast(AttentionEncoder, learner.encoder), crops)
    schedule = {"class_path": "torch.optim.lr_scheduler.CosineAnnealingLR", "init_args": {"T_max": epochs}}
    learner.optimization["lr_scheduler"] = schedule
    Trainer(
        accelerator=encoder.device.type,
        devices=1,
        precision=usual_precision(encoder.device.type),  # type: ignore[arg-type]
        max_epochs=epochs,
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        callbacks=WholeRunBar(),
    ).fit(learner, data)
    hashes = [perceptual_hash(crop.cache.thumbnail(digest)) for crop in crops for digest in crop.digests]
    encoder.projection.trained_on = torch.from_numpy(np.unique(hashes, axis=0))
    return encoder.cpu().eval()


def start_afresh(encoder: AttentionEncoder, crops: list[Collection]) -> AttentionEncoder:
    """The published network under an untrained pooling, which is standardised for these crops."""
    untrained = copy.deepcopy(encoder.projection.state_dict())
    encoder.load_pretrained()
    encoder.projection.load_state_dict(untrained)
    with fastest_precision(encoder.to(choose_device()).device):
        samples = [(crop.cache, crop.digests[:: max(1, len(crop.digests) // SAMPLED)]) for crop in crops]
        batches = (batch for cache, digests in samples for batch in FeatureTable(encoder, cache).batches(digests))
        encoder.projection.standardise_like(batches)
    return encoder
