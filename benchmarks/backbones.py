"""Whether timm models work as backbones: a small one of each family, or those that are named.

Each takes a FOMAML step, answers the same episode twice, explains a photo, and is saved and loaded. Weights are random.
"""

import argparse
import re
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import timm
import torch

from chili_meta.analysis.gradcam import grad_cam
from chili_meta.data.batches import Episode, Photos
from chili_meta.encoders.precision import fastest_precision
from chili_meta.errors import UserError
from chili_meta.learners.fomaml import FOMAML
from chili_meta.model.calibration import Calibration
from chili_meta.model.model import Basis, fit_model
from chili_meta.model.saved import load_model, write_model
from chili_meta.model.support import Support, TrainingRecord

SMALL = ["atto|femto|pico|nano|xx|_?[bs]0|_050", "tiny|_t$|_ti|18|26|_xs", "small|_s|50"]


def one_of_each_family():
    def rank(name):
        return next((place for place, words in enumerate(SMALL) if re.search(words, name)), len(SMALL))

    families = [timm.list_models(module=module, pretrained=True) for module in timm.list_modules()]
    return [min((name.partition(".")[0] for name in names), key=rank) for names in families if names]


def enrolled(learner, photos):
    columns = {"label": learner.classes, "digest": learner.classes, "plant": learner.classes}
    support = Support.of(columns, learner.encoder.encode(photos.pixels), np.zeros((2, 64, 64, 3), np.uint8))
    fallback = Calibration(1, 1, "none")
    return fit_model(Basis(learner.encoder, learner.enrolled_head(), fallback, TrainingRecord()), support)


def try_out(name, size):
    learner = FOMAML(["a", "b"], name, image_size=size, inner_lr=1e-5)
    support, query = (Photos(torch.rand(2, 3, size, size), torch.arange(2), torch.arange(2)) for _ in range(2))
    episode = Episode(torch.arange(2), support, query)
    with fastest_precision(torch.device("cpu")):
        learner.train_on(episode)["loss"].backward()
    with fastest_precision(torch.device("cpu")), torch.inference_mode():
        assert learner.eval().scores(episode).equal(learner.scores(episode)), "its answers are random"
        learner.encoder.for_answering().encode(query.pixels)
    grad_cam(learner.classifier, query.pixels, query.labels)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        write_model(enrolled(learner, support), path := Path(folder, "model.safetensors"))
        torch.testing.assert_close(load_model(path).encoder(query.pixels), learner.encoder(query.pixels))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--image_size", type=int, default=224)
    args, outcomes = parser.parse_args(), Counter()
    for name in args.names or one_of_each_family():
        try:
            try_out(name, args.image_size)
            outcome, cause = "works", ""
        except UserError as error:
            outcome, cause = "refused", error
        except Exception as error:
            outcome, cause = "FAILS", repr(error)
        outcomes[outcome] += 1
        print(name, outcome, str(cause)[:250], flush=True)
    print(dict(outcomes))


if __name__ == "__main__":
    main()
