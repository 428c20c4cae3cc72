"""A model's two kinds of state.

Its *weights* are its ``state_dict``: what training learned, which can be shared. What it *observed* are its
non-persistent buffers: graphs and counts from the fitted check-ins.
"""

from collections.abc import Callable, Mapping
from typing import TypeVar

import torch
from torch import Tensor, nn

from lotnext_pyg.models.base import Model, build_model

T = TypeVar("T")


def declare_observed(module: nn.Module, *names: str) -> None:
    """Make buffers that ``observe`` then assigns to, and that ``state_dict`` leaves out."""
    for name in names:
        module.register_buffer(name, None, persistent=False)


def observed_state(model: Model) -> dict[str, Tensor]:
    """The buffers that ``state_dict`` leaves out."""
    weights = model.state_dict(keep_vars=True)
    return {
        name: values for name, values in model.named_buffers(remove_duplicate=False) if name not in weights
    }


def restore(model: Model, weights: Mapping[str, Tensor], observed: Mapping[str, Tensor]) -> None:
    """Load both kinds of state into a new model, making any buffer that it does not have yet."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for key, values in {**weights, **observed}.items():
        if key not in parameters:
            owner, _, name = key.rpartition(".")
            module = model.get_submodule(owner)
            is_weight = key in weights and name not in module._non_persistent_buffers_set
            module.register_buffer(name, values.clone() if is_weight else values, persistent=is_weight)
    apart = observed_state(model)
    model.load_state_dict({key: values for key, values in weights.items() if key not in apart})


@torch.no_grad()
def copy_parameters(weights: Mapping[str, Tensor], model: Model) -> None:
    """Start a model from the weights of one that had fewer users and POIs. Rows for the others stay new.

    Args:
        weights: That model's ``state_dict``.
        model: The new model.
    """
    for name, parameter in model.named_parameters():
        if name in weights:
            parameter[tuple(slice(size) for size in weights[name].shape)] = weights[name]


def with_weights_of(model: Model, num_users: int, num_pois: int) -> Model:
    """A new model of this size, with a copy of the weights, that has observed nothing."""
    with torch.random.fork_rng([]):
        copy = build_model(type(model), num_users, num_pois, model.settings, model.num_categories)
    restore(copy, {name: values.cpu() for name, values in model.state_dict().items()}, {})
    return copy


def rebuilt(model: Model, device: torch.device) -> Model:
    """A copy, made as opening a saved run makes it."""
    copy = with_weights_of(model, model.num_users, model.num_pois)
    restore(copy, copy.state_dict(), observed_state(model))
    return copy.to(device).eval()


def derived(model: Model, compute: Callable[[], T]) -> T:
    """``compute()``, which reads only the model's state. Out of training, it is kept until that changes."""
    if model.training or torch.is_grad_enabled():
        return compute()

    def state() -> list[tuple[int, int]]:
        held = (
            one
            for module in model.modules()
            for one in (*module._parameters.values(), *module._buffers.values())
        )
        return [(values.data_ptr(), values._version) for values in held if values is not None]

    known = model._derived
    if known is None or known[0] != state():
        value = compute()
        known = model._derived = state(), value
    return known[1]
