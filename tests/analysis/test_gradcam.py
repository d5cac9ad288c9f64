from functools import partial

import pytest
import torch
from helpers import encoder
from torch import nn

from chili_meta.analysis.gradcam import grad_cam
from chili_meta.data.batches import Photos
from chili_meta.heads.classifier import Classifier
from chili_meta.learners.fomaml import FOMAML
from chili_meta.learners.protonet import ProtoNet
from chili_meta.learners.relationnet import RelationNet

CORNERS = [(0, 0), (0, 96), (96, 0), (96, 96)]


def patched(count):
    """Grey noise with a red (class 0) or blue (class 1) patch that visits each corner."""
    pixels, labels = 0.4 + 0.2 * torch.rand(count, 3, 128, 128), torch.arange(count) // 4 % 2
    for index, label in enumerate(labels):
        top, left = CORNERS[index % 4]
        pixels[index, :, top : top + 32, left : left + 32] = torch.eye(3)[2 * label, :, None, None]
    return Photos(pixels, labels, torch.arange(count))


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(0)
    classifier = Classifier(encoder("tiny"), nn.Linear(128, 2))
    optimiser = torch.optim.Adam(classifier.parameters(), 1e-3)
    for _ in range(40):
        photos = patched(8)
        optimiser.zero_grad()
        nn.functional.cross_entropy(classifier(photos.pixels), photos.labels).backward()
        optimiser.step()
    return classifier


@pytest.mark.parametrize("method", [FOMAML, ProtoNet, partial(ProtoNet, distance="cosine"), RelationNet])
def test_grad_cam_finds_a_planted_patch(method, trained):
    learner, query = method(["red", "blue"], "tiny").eval(), patched(8)
    learner.start_from(trained)
    heat, _ = grad_cam(learner.adapt(patched(8), torch.arange(2)).standalone(), query.pixels, query.labels)
    quadrants = nn.functional.avg_pool2d(heat, 64).flatten(1)
    assert quadrants.argmax(1).tolist() == 2 * [0, 1, 2, 3]
    assert heat.amax((1, 2)).tolist() == 8 * [1]
