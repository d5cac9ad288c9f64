"""The `chili-meta` command. Subcommands import their work when they run, so that help comes at once."""

import argparse
import os
import sys
from pathlib import Path

from chili_meta.errors import UserError
from chili_meta.process import (
    import_frozen,
    keep_freed_memory,
    quieten,
    restart_with_tuned_allocator,
    use_thread_lock_for_progress_bars,
)

COMMANDS = {
    "pretrain": ("runs.pretrain", "train the backbone on all classes of the training plants"),
    "meta": ("runs.meta", "meta-train and test, after pretraining if that is not done yet"),
    "test": ("runs.test", "test a meta run's checkpoint, with any way, shot or number of episodes"),
    "compare": ("runs.compare", "compare two runs on their shared test episodes"),
    "study": ("study.command", "run a grid of seeds, shots, backbones and methods, and report on it"),
    "report": ("study.report", "write a study's tables, figures and page"),
    "enroll": ("field.enroll", "make a model from a few labelled photos of each class, or add to one"),
    "diagnose": ("field.diagnose", "classify new photos with an enrolled model"),
    "suggest": ("field.suggest", "choose the photos that are most worth labelling"),
    "serve": ("web.command", "open a page for diagnosing and teaching, also from phones"),
    "export": ("field.export", "write an enrolled model as ONNX"),
    "audit": ("audit.command", "check a folder of photos for copies, shortcuts and wrong labels"),
    "data": ("data.cold", "download the COLD chili photos"),
    "weights": ("runs.weights", "train the built-in pooling again, on folders of several crops"),
    "board": ("runs.board", "open the runs in TensorBoard"),
}
# These exit without the interpreter's teardown, which would add 40% to the diagnosis of one photo.
SHORT_COMMANDS = ("enroll", "diagnose", "suggest")


def main(args: list[str] | None = None) -> None:
    args = sys.argv[1:] if args is None else args
    parser = argparse.ArgumentParser("chili-meta", description="Few-shot plant disease recognition.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, purpose) in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    command = parser.parse_args(args[:1]).command
    keep_freed_memory()
    use_thread_lock_for_progress_bars()
    sys.path.append(str(Path.cwd()))  # For a learner or data class of the user's own. Installed modules come first.
    try:
        with import_frozen(f"chili_meta.{COMMANDS[command][0]}") as module:
            quieten()
            getattr(module, command)(args[1:])
    except (UserError, OSError) as error:
        sys.exit(f"chili-meta: error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted.")


def as_process() -> None:
    restart_with_tuned_allocator()
    main()
    if sys.argv[1] in SHORT_COMMANDS:  # Their files are closed, and they hold no resource that outlives the process.
        sys.stdout.flush()
        os._exit(0)
