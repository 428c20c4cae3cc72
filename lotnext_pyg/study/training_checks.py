"""Whether training reaches all of a model, and reaches the model that is then evaluated."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lotnext_pyg.data import Checkins
from lotnext_pyg.models import Model, build_model
from lotnext_pyg.models.state import rebuilt

_EPOCHS = 3  # a layer behind one that starts at zero gets no gradient at first


def untrained_parameters(trained: Model, fitted: Checkins) -> list[str]:
    """The parameters that are not frozen, yet get no gradient when a new model of this kind is trained."""
    reached = set()

    def watch(name: str) -> Callable[[Tensor], None]:
        return lambda grad: reached.add(name) if grad is not None and grad.any() else None

    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = build_model(
            type(trained), trained.num_users, trained.num_pois, trained.settings, trained.num_categories
        )
        model.observe(fitted.to("cpu"))
        model.to(fitted.poi.device)
        learned = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        if not learned:
            return []
        for name, parameter in learned.items():
            parameter.register_hook(watch(name))
        model.pretrain(fitted)
        optimizer = model.optimizer()
        for batch in (batch for _ in range(_EPOCHS) for batch in model.batches(fitted)):
            optimizer.zero_grad()
            model.loss(batch).backward()
            optimizer.step()
            if reached == learned.keys():
                break
    return [name for name in learned if name not in reached]


def trains_as_it_evaluates(trained: Model, fitted: Checkins) -> bool:
    """Whether both modes give the same scores and the same loss, once dropout is off."""
    if not any(parameter.requires_grad for parameter in trained.parameters()):
        return True
    model = rebuilt(trained, fitted.poi.device)
    rates: dict[str, Any] = {
        name: 0.0
        for name, value in asdict(model.settings).items()
        if "dropout" in name and type(value) is float
    }
    model.settings = replace(model.settings, **rates)
    for module in model.modules():
        if isinstance(getattr(module, "dropout", None), float):  # attention and recurrences keep a rate
            module.dropout = 0.0  # type: ignore[assignment]

    def results(training: bool, seed: int) -> list[Tensor]:
        model.train(training)
        for module in model.modules():
            if getattr(module, "track_running_stats", False):  # these are meant to differ
                module.eval()
        torch.manual_seed(seed)
        with torch.set_grad_enabled(training), _NoDropout():
            scores = model.scores(fitted, fitted.steps[::37]).dense(slice(None))
            torch.manual_seed(seed)
            return [scores.detach(), model.loss(batch).detach()]

    with torch.random.fork_rng([]):
        batch = model.batches(fitted)[0]
        compared = zip(results(False, 0), results(True, 0), results(True, 1), results(False, 1), strict=True)
    for evaluating, training, training_again, evaluating_again in compared:
        # Noise that only training adds, and that is not dropout, is allowed for.
        noise = ((training - evaluating) - (training_again - evaluating_again)).abs().max()
        if not training.allclose(evaluating, 1e-3, 1e-3 + 3 * float(noise)):
            return False
    return True


class _NoDropout(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "dropout" in getattr(function, "__name__", ""):
            return args[0]
        return function(*args, **(kwargs or {}))
