"""The forward and backward pass of a training step."""

from dataclasses import dataclass

from ..autograd import gradients, no_grad
from ..model import GPT
from ..model.network import Network
from ..tensor import Tensor, asarray
from ..updater import Gradients
from .options import StepOptions


@dataclass
class Pass:
    """`gates` has a 1 for each block that runs, and a 0 for each that layer drop skips."""

    model: GPT
    options: StepOptions
    ids: Tensor
    targets: Tensor
    dropout_seed: Tensor
    gates: Tensor

    def run(self, scale: Tensor) -> tuple[Tensor, Gradients]:
        """The loss, and its gradients times `scale`."""
        if self.options.gradient_checkpointing:
            return self._run_twice(scale)
        network = self._network()
        x = network.embed(self.ids)
        for i in range(self.model.config.n_layer):
            x = self._block(network, i, x)
        loss = network.loss(x, self.targets, self.options.label_smoothing)
        return loss.detach(), gradients(loss, scale)

    def _network(self) -> Network:
        return self.model._training_network(self.options.dropout, self.dropout_seed)

    def _block(self, network: Network, index: int, x: Tensor) -> Tensor:
        y = network.block(index, x)[0]
        if not self.options.layer_drop or not index:
            return y
        gate = self.gates[index].astype(x.dtype)
        return y * gate + x * (1 - gate)

    def _run_twice(self, scale: Tensor) -> tuple[Tensor, Gradients]:
        """Keeps only each block's input, and runs the block again for its gradient.

        Each part gets a network of its own, as a backward pass uses up an adapter's sums. Those
        that a part does not need are dropped from the recording.
        """
        totals: dict[Tensor, Tensor] = {}

        def step_back(result: Tensor, gradient: Tensor) -> None:
            for leaf, part in gradients(result, gradient) if result.requires_grad else []:
                totals[leaf] = totals[leaf] + part if leaf in totals else part

        with no_grad():
            stream = [self._network().embed(self.ids)]
            for i in range(self.model.config.n_layer):
                stream.append(self._block(self._network(), i, stream[-1]))
        x = asarray(stream.pop(), requires_grad=True)
        loss = self._network().loss(x, self.targets, self.options.label_smoothing)
        step_back(loss, scale)
        while stream:
            dy, x = totals.pop(x), asarray(stream.pop(), requires_grad=True)
            step_back(self._block(self._network(), len(stream), x), dy)
        step_back(self._network().embed(self.ids), totals.pop(x))
        return loss.detach(), totals.items()
