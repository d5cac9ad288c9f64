"""A step recorded once as a CUDA graph and then replayed: launching its kernels takes longer than running them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor, nn

from chili_meta.data.batches import Batch, Episode, Photos, queries_of
from chili_meta.encoders.precision import full_precision

if TYPE_CHECKING:
    from chili_meta.learners.base import Learner, Outcome

WARM_UP_STEPS = 2  # cuDNN chooses its kernels and libraries allocate, neither of which can be recorded.


class CudaGraphs:
    """Takes a learner's steps as graphs where it can, and else as they are."""

    def __init__(self, learner: "Learner") -> None:
        self.learner = learner
        self.forget()

    def forget(self) -> None:
        """A graph holds only while the weights stay where they are."""
        self.replays: dict[str, Replay] = {}
        self.gradients: list[tuple[nn.Parameter, Tensor | None]] = []

    def can_record(self, batch: Episode | Batch) -> bool:
        return self.learner.device.type == "cuda" and self.learner.recordable and isinstance(queries_of(batch), Photos)

    def train_on(self, batch: Episode | Batch) -> dict[str, Tensor]:
        trainer = self.learner.trainer
        # Averaging over ranks or over batches needs Lightning's own backward pass.
        if not self.can_record(batch) or trainer.world_size * trainer.accumulate_grad_batches > 1:
            return self.learner.train_on(batch)
        figures, self.gradients = self.replays.setdefault("train", Replay(self._with_gradients, self.learner))(batch)
        return {name: value.clone() for name, value in figures.items()}

    def hand_over_gradients(self) -> None:
        for parameter, gradient in self.gradients:
            parameter.grad = gradient

    def evaluate(self, batch: Episode | Batch) -> "Outcome":
        if not self.can_record(batch):
            return self.learner.evaluate(batch)
        outcome = self.replays.setdefault("evaluate", Replay(self.learner.evaluate, self.learner))(batch)
        return outcome._make(map(torch.clone, outcome))

    def _with_gradients(self, batch: Episode | Batch) -> tuple[dict[str, Tensor], list]:
        figures = self.learner.train_on(batch)
        trained = [parameter for parameter in self.learner.parameters() if parameter.requires_grad]
        with full_precision(figures["loss"]):
            gradients = torch.autograd.grad(figures["loss"], trained, allow_unused=True)
        laid_out = [(weight, like(weight, gradient)) for weight, gradient in zip(trained, gradients, strict=True)]
        return {name: value.detach() for name, value in figures.items()}, laid_out


def like(parameter: Tensor, gradient: Tensor | None) -> Tensor | None:
    """Fused Adam needs each gradient laid out like its parameter."""
    if gradient is None or gradient.stride() == parameter.stride():
        return gradient
    return torch.empty_like(parameter).copy_(gradient)


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any


class Replay:
    """Calls `step`, which must read no tensor's value on the host, for batches on a CUDA device.

    The outputs are overwritten by the next call. The module's tensors may change in place, but not move.
    """

    def __init__(self, step: Callable[[Any], Any], module: nn.Module) -> None:
        self.step, self.module = step, module
        self.recordings: dict[tuple, Recording] = {}

    def __call__(self, batch: Any) -> Any:
        given = tensors_in(batch)
        key = (self.module.training, *(tensor.shape for tensor in given))
        if key not in self.recordings:
            self.recordings[key] = self._record(batch)
        graph, inputs, outputs = self.recordings[key]
        for recorded, new in zip(inputs, given, strict=True):
            recorded.copy_(new)
        graph.replay()
        return outputs

    def _record(self, batch: Any) -> Recording:
        # Autocast's cache would put the weights of the warm-up into the graph as constants.
        precision = torch.autocast("cuda", torch.bfloat16, torch.is_autocast_enabled("cuda"), cache_enabled=False)
        with torch.inference_mode(False), torch.set_grad_enabled(self.module.training), precision:
            torch.clear_autocast_cache()
            batch = apply_to_collection(batch, Tensor, torch.clone)
            graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            statistics = [buffer.clone() for buffer in self.module.buffers()]
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(WARM_UP_STEPS):
                    self.step(batch)
            with torch.cuda.graph(graph, stream=stream):
                outputs = self.step(batch)
            for buffer, before in zip(self.module.buffers(), statistics, strict=True):
                buffer.copy_(before)
        return Recording(graph, tensors_in(batch), outputs)


def tensors_in(batch: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    apply_to_collection(batch, Tensor, tensors.append)
    return tensors
