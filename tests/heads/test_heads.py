import math

import pytest
import torch

from chili_meta.heads.base import class_prototypes
from chili_meta.heads.metric import PrototypeHead, RelationHead
from chili_meta.learners.protonet import ProtoNet
from chili_meta.learners.relationnet import RelationNet


def test_equations_4_to_6_on_worked_numbers():
    support = torch.tensor([[0.0, 0], [2, 1], [2, 0], [2, 3], [2, 2]])
    prototypes = class_prototypes(support, torch.tensor([0, 1, 0, 1, 1]), 2)
    assert prototypes.tolist() == [[1, 0], [2, 2]]

    # The squared distances are 1 and 2 for the first query, and 10 and 1 for the second.
    scores = PrototypeHead().compare(torch.tensor([[1.0, 1], [2, 3]]), prototypes)
    first, second = 1 / (1 + math.exp(-1)), 1 / (1 + math.exp(-9))
    torch.testing.assert_close(scores.softmax(1), torch.tensor([[first, 1 - first], [1 - second, second]]))

    loss = ProtoNet(["a", "b"], "tiny").loss(scores, torch.tensor([0, 1]))
    assert 2 * loss.item() == pytest.approx(-math.log(first) - math.log(second))


def test_the_temperature_divides_squared_distances_and_is_stored_with_the_head():
    head = PrototypeHead(**ProtoNet(["a", "b"], "tiny", temperature=16).enrolled_head().settings)
    assert head.compare(torch.tensor([[0.0, 0]]), torch.tensor([[4.0, 0], [4, 4]])).tolist() == [[-1, -2]]


def test_cosine_ignores_length():
    scores = PrototypeHead("cosine").compare(torch.tensor([[3.0, 4]]), torch.tensor([[50.0, 0], [0, 0.1]]))
    torch.testing.assert_close(scores, torch.tensor([[6.0, 8.0]]))


def test_equation_7_scores_each_concatenated_pair():
    head, queries, prototypes = RelationHead(), torch.randn(2, 128), torch.randn(3, 128)
    standard = lambda z: z / z.norm() * 128**0.5  # noqa: E731
    assert head.compare(queries, prototypes)[1, 2].item() == pytest.approx(
        4 - 6 * (standard(queries[1]) - standard(prototypes[2])).abs().mean().item(), abs=1e-3
    )
    torch.nn.init.normal_(head.hidden.weight)
    pair = torch.cat([standard(prototypes[2]), standard(queries[1])])
    expected = head.output(head.hidden(pair).relu())[0]
    torch.testing.assert_close(head.compare(queries, prototypes)[1, 2], expected, rtol=1e-4, atol=1e-4)


def test_relationnets_loss_is_the_squared_error_of_its_sigmoids():
    loss = RelationNet(["a", "b"], "tiny").loss(torch.tensor([[0.0, math.log(3)]]), torch.tensor([1]))
    assert loss.item() == pytest.approx((0.5**2 + 0.25**2) / 2)


def test_the_relation_network_learns_what_a_distance_cannot():
    head, learner = RelationHead(), RelationNet(["a", "b"], "tiny")
    optimiser, labels = torch.optim.Adam(head.parameters(), 1e-3), torch.arange(32) % 2

    def scores():
        """Only 4 of the 128 values carry the class."""
        queries, prototypes = torch.randn(32, 128), torch.randn(2, 128)
        queries[:, :4], prototypes[:, :4] = labels[:, None] * 2 - 1.0, torch.tensor([[-1.0], [1]])
        return head.compare(queries, prototypes)

    def accuracy():
        return sum((scores().argmax(1) == labels).float().mean() for _ in range(20)) / 20

    before = accuracy()
    for _ in range(400):
        optimiser.zero_grad()
        learner.loss(scores(), labels).backward()
        optimiser.step()
    assert before < 0.8
    assert accuracy() > 0.95
