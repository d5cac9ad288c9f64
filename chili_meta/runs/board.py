"""`chili-meta board`."""

import argparse
import threading
from pathlib import Path

from tensorboard import program
from tensorboard.plugins.base_plugin import FlagsError

from chili_meta.errors import UserError
from chili_meta.runs.layers import OUT


def board(args: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "chili-meta board", description="Other options, such as --port, go to TensorBoard."
    )
    parser.add_argument("--out", type=Path, default=OUT, help="the folder that holds the runs")
    options, rest = parser.parse_known_args(args)
    out = options.out.expanduser()
    if not out.is_dir():
        raise UserError(f"There is no folder {out}. Run `make meta` first, or set OUT (--out).")
    tensorboard = program.TensorBoard()
    try:
        tensorboard.configure(["tensorboard", f"--logdir={out}", "--host=127.0.0.1", *rest])
        url = tensorboard.launch()
    except (program.TensorBoardServerException, FlagsError) as error:
        raise UserError(str(error)) from error
    print(f"Open {url}#custom_scalars (Ctrl-C to stop).", flush=True)
    threading.Event().wait()
