"""A model from a training loop of one's own, as a run."""

import torch

from lotnext_pyg.data import Stage
from lotnext_pyg.errors import InputError
from lotnext_pyg.models import Model
from lotnext_pyg.models.state import rebuilt
from lotnext_pyg.predictor.fitting import Experiment
from lotnext_pyg.predictor.prepared import Prepared
from lotnext_pyg.predictor.run_state import Run
from lotnext_pyg.training import Fit

_ADVICE = "Make its layers in __init__, and keep all its state in parameters and buffers"


def wrapped(model: Model, data: Prepared, stage: Stage, device: torch.device, epochs: int, seed: int) -> Run:
    """The run holds a copy of the model, made as opening a saved run would make it."""
    split = data.split
    stage = stage.to("cpu")
    fitted_rows = [int(split.is_fitted(refit).sum()) for refit in (False, True)]
    if len(stage.fitted) not in fitted_rows or not stage.history.poi.equal(split.checkins.poi):
        raise InputError("The stage must be data.split.test or data.split.validation")
    if (model.num_users, model.num_pois) != (stage.fitted.num_users, stage.num_pois):
        raise InputError(
            f"The model has {model.num_users:,} users and {model.num_pois:,} POIs, "
            f"but the stage has {stage.fitted.num_users:,} and {stage.num_pois:,}"
        )
    try:
        copy = rebuilt(model, device)
    except (RuntimeError, AttributeError) as error:
        raise InputError(f"A saved run could not rebuild this model. {_ADVICE}: {error}") from None
    if not _scores_alike(model, copy, stage, device):
        raise InputError(f"A saved run would score differently from this model. {_ADVICE}")
    refit = len(stage.fitted) == fitted_rows[1]
    experiment = Experiment(data, type(model), model.settings, device, seed=seed, epochs=epochs, refit=refit)
    return experiment.tested(Fit(model=copy, stage=stage, epochs=epochs, curve=[], seconds=0.0)).run


@torch.no_grad()
def _scores_alike(model: Model, copy: Model, stage: Stage, device: torch.device) -> bool:
    history = stage.history.to(device)
    steps = stage.history.steps[-8:].to(device)
    was_training = model.training
    own = model.eval().scores(history, steps).dense(slice(None))
    model.train(was_training)
    return own.allclose(copy.scores(history, steps).dense(slice(None)), 1e-3, 1e-3)
