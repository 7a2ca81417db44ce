"""AdaDelta that touches only the word vectors of the batch."""

from functools import partial

import torch
from torch import nn
from torch.nn.functional import pad

from neurologic.models.runtime.borrowing import Undo

_DECAY = 0.95
_EPSILON = 1e-6


class Backup:
    """Saves each row of the weights and their running means, just before its first change.

    A copy of all the word vectors would take longer than training on a few texts does.
    """

    def __init__(self, undo: Undo) -> None:
        self._undo = undo
        self._is_saved: dict[str, torch.Tensor] = {}

    def save(self, name: str, tensors: list[torch.Tensor], gradient: torch.Tensor) -> None:
        if name not in self._is_saved:
            self._is_saved[name] = tensors[0].new_zeros(len(tensors[0]), dtype=torch.bool)
        elif not gradient.is_sparse:
            return
        is_saved = self._is_saved[name]
        rows = gradient.indices()[0] if gradient.is_sparse else (~is_saved).nonzero()[:, 0]
        rows = rows[~is_saved[rows]]
        for tensor in tensors:
            saved = tensor.index_select(0, rows)
            self._undo.append(partial(tensor.detach().index_copy_, 0, rows, saved))
        is_saved[rows] = True


class LazyAdadelta:
    """Take the same steps as ``torch.optim.Adadelta(rho=0.95)``, which rejects sparse gradients.

    A row without a gradient does not move and its two running means only decay, so the decay it
    missed is applied in one go when it is next used.
    """

    def __init__(self) -> None:
        self._n_steps = 0
        self._state: dict[str, list[torch.Tensor]] = {}

    @torch.no_grad()
    def step(self, module: nn.Module, backup: Backup | None = None) -> None:
        """Update ``module`` from its gradients, and clear them."""
        self._n_steps += 1
        for name, parameter in module.named_parameters():
            gradient, parameter.grad = parameter.grad, None
            if gradient is None:
                continue
            squares, changes, last_used = self._state_of(name, parameter)
            if gradient.is_sparse:
                gradient = gradient.coalesce()
            if backup is not None:
                backup.save(name, [parameter, squares, changes, last_used], gradient)
            if not gradient.is_sparse:
                parameter.sub_(_change(gradient, squares, changes))
                continue
            rows = gradient.indices()[0]
            missed_decay = _DECAY ** (self._n_steps - 1 - last_used[rows, None])
            row_squares = squares.index_select(0, rows).mul_(missed_decay)
            row_changes = changes.index_select(0, rows).mul_(missed_decay)
            parameter.index_add_(0, rows, -_change(gradient.values(), row_squares, row_changes))
            squares.index_copy_(0, rows, row_squares)
            changes.index_copy_(0, rows, row_changes)
            last_used[rows] = self._n_steps

    def to(self, device: torch.device) -> "LazyAdadelta":
        """Return an optimiser that carries on from here, with its state on ``device``.

        If the state is already there, the two share its tensors, so keep using only one of them.
        """
        moved = LazyAdadelta()
        moved._n_steps = self._n_steps
        for name, tensors in self._state.items():
            moved._state[name] = [tensor.to(device) for tensor in tensors]
        return moved

    def _state_of(self, name: str, parameter: torch.Tensor) -> list[torch.Tensor]:
        if name not in self._state:
            last_used = parameter.new_zeros(len(parameter), dtype=torch.long)
            squares, changes = torch.zeros_like(parameter), torch.zeros_like(parameter)
            self._state[name] = [squares, changes, last_used]
        # The vocabulary grows when partial_fit meets new words.
        if n_new_rows := len(parameter) - len(self._state[name][0]):
            self._state[name] = [
                pad(tensor, (0, 0) * (tensor.ndim - 1) + (0, n_new_rows))
                for tensor in self._state[name]
            ]
        return self._state[name]


def _change(gradient: torch.Tensor, squares: torch.Tensor, changes: torch.Tensor) -> torch.Tensor:
    """Return the amount to subtract, updating the running means of squares in place."""
    squares.mul_(_DECAY).addcmul_(gradient, gradient, value=1 - _DECAY)
    change = (changes + _EPSILON).div_(squares + _EPSILON).sqrt_().mul_(gradient)
    changes.mul_(_DECAY).addcmul_(change, change, value=1 - _DECAY)
    return change
