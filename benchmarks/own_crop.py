"""Whether `meta --recipe best` improves on its control, starting from weights that were trained without the crop.

python benchmarks/own_crop.py --train plantvillage_18 sugarcane coffee citrus --test sugarcane coffee citrus chili_cold
"""

import contextlib
import io
import json
import shutil
import tempfile
from pathlib import Path

import pandas as pd
from crops import crops_of, crops_parser

from chili_meta import cli
from chili_meta.encoders import attention
from chili_meta.encoders.build import BUILT_IN

SEEDS = (42, 43, 44)


def run(crop, seed):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        shutil.copy(crop.pooling_file, Path(folder, BUILT_IN.backbone.replace(attention.SUFFIX, ".safetensors")))
        attention.BUILT_IN_WEIGHTS = Path(folder)
        options = [f"--data.root={crop.root}", f"--seed_everything={seed}", "--trainer.enable_progress_bar=false"]
        cli.main(["meta", "--recipe=best", "--data.shot=5", f"--out={folder}", *options])
        (path,) = Path(folder).glob("ridge-*/results.json")
        found = json.loads(path.read_bytes())
    errors = {"error": 100 * (1 - found["accuracy"]), "control": 100 * (1 - found["control_accuracy"])}
    return {"crop": crop.root.name, "seed": seed, **errors, "epoch kept": found["validation"]["epoch"]}


if __name__ == "__main__":
    table = pd.DataFrame(run(crop, seed) for crop in crops_of(crops_parser(__doc__).parse_args()) for seed in SEEDS)
    print(table.to_markdown(index=False, floatfmt=".1f"))
    print(table.groupby("crop", sort=False)[["error", "control"]].mean().to_markdown(floatfmt=".1f"))
