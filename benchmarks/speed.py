"""Steps a second of the real `pretrain` and `meta` commands, beside a baseline script's in the same run.

The weights are random, which does not change the timing. Rates are those that results.json gives: with Lightning,
loading and callbacks, and without the first two training steps, validation and figures. Other options go to
the commands.
"""

import argparse
import contextlib
import gc
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from chili_meta import cli
from chili_meta.process import keep_freed_memory, restart_with_tuned_allocator, return_freed_memory

# For the baseline: without what our commands add to it.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"}
# Each job's method and shot; then its rows, with our rate's name, the baseline's, and photos trained on and only asked.
JOBS = {
    ("pretrain", 10): {"Pretraining, batch 32": ("train_steps_per_s", "train_steps_per_s", 32, 0)},
    ("fomaml", 10): {
        "FOMAML 10-shot, training": ("train_episodes_per_s", "train_steps_per_s", 45, 0),
        "FOMAML 10-shot, testing": ("test_episodes_per_s", "test_episodes_per_s", 30, 15),
    },
    ("fomaml", 1): {"FOMAML 1-shot, training": ("train_episodes_per_s", "train_steps_per_s", 18, 0)},
    ("protonet", 10): {"ProtoNet 10-shot, training": ("train_episodes_per_s", "train_steps_per_s", 45, 0)},
}


def arguments(method, shot, steps, tests):
    # One pretraining, of several epochs on a GPU, is timed and then serves the other jobs.
    epochs = 1 + steps // 30
    pretraining = ["model.imagenet=false", f"trainer.max_epochs={epochs}", f"trainer.limit_train_batches={steps + 2}"]
    if method == "pretrain":
        return ["pretrain", *(f"--{option}" for option in pretraining)]
    return [
        *("meta", f"--method={method}", f"--data.shot={shot}", *(f"--pretrain.{option}" for option in pretraining)),
        *("--trainer.max_epochs=1", f"--data.train_episodes={steps + 2}", "--data.val_episodes=1"),
        f"--data.test_episodes={tests if (method, shot) == ('fomaml', 10) else 1}",
    ]


def ours(args, out):
    """In this process: on a GPU, starting Python takes longer than the steps."""
    before = set(Path(out).glob("*/results.json"))
    with contextlib.redirect_stdout(io.StringIO()):
        cli.main([*args, f"--out={out}"])
    gc.collect()
    return_freed_memory()
    (path,) = set(Path(out).glob("*/results.json")) - before
    return json.loads(path.read_bytes())


def baseline(script, data, method, shot, steps, mode):
    options = [f"--job={method}", f"--shot={shot}", f"--steps={steps}", *(["--tuned"] if mode == "tuned" else [])]
    output = subprocess.check_output([sys.executable, script, data, *options], env=ENVIRONMENT, text=True)
    return json.loads(output.splitlines()[-1])


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", default="@demo", help="a folder of photos")
    parser.add_argument("--baseline", help="a script that takes DATA --job --shot --steps [--tuned] and prints JSON")
    parser.add_argument("--against", nargs="+", choices=["plain", "tuned"], default=["plain", "tuned"])
    parser.add_argument("--steps", type=int, help="timed steps of each job: 8, or on a GPU 100")
    parser.add_argument(
        "--rounds", type=int, default=1, help="repeat it all, and give the medians with each ratio's range"
    )
    args, more = parser.parse_known_args()
    if any("image_size" in option for option in more):
        parser.error("the limit and the baseline are those of 224 pixels, so --data.image_size cannot be changed")
    if args.baseline and not Path(args.data, "manifest.csv").exists():
        parser.error("a baseline needs DATA, a folder with a manifest.csv")
    return args, [f"--data.root={args.data}", "--recipe=paper", "--trainer.enable_progress_bar=false", *more]


def main():
    args, shared = parse()
    restart_with_tuned_allocator()  # Before torch starts, as in the commands.
    keep_freed_memory()
    from limit import DEVICE, peak_flops, photo_flops

    steps, modes, rows = args.steps or (100 if DEVICE == "cuda" else 8), args.against if args.baseline else [], []
    tests, peak, (forward, both) = 10 * steps if DEVICE == "cuda" else steps, peak_flops(), photo_flops()
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory() as out:
            for job, its_rows in JOBS.items():
                results = ours([*arguments(*job, steps, tests), *shared], out)
                others = {mode: baseline(args.baseline, args.data, *job, steps, mode) for mode in modes}
                for name, (our_rate, their_rate, trained, asked) in its_rows.items():
                    row = {"Job": name, "ours": results[our_rate]}
                    for mode, rates in others.items():
                        row |= {mode: rates[their_rate], f"times {mode}": row["ours"] / rates[their_rate]}
                    rows.append(row | {"% of limit": 100 * row["ours"] * (trained * both + asked * forward) / peak})
                    print(rows[-1], file=sys.stderr, flush=True)
    rounds = pd.DataFrame(rows).groupby("Job", sort=False)
    table = rounds.median()
    for mode in modes if args.rounds > 1 else []:
        table[[f"least times {mode}", f"most times {mode}"]] = rounds[f"times {mode}"].agg(["min", "max"])
    print(f"\n{results['hardware']}, matrix products at {peak / 1e9:,.0f} GFLOP/s\n")
    print(table.to_markdown(floatfmt=".2f"))
    for mode in modes:
        print(f"Geometric mean: {statistics.geometric_mean(table[f'times {mode}']):.2f} times {mode}")


if __name__ == "__main__":
    main()
