"""Every model at the size of the paper's Gowalla: set-up, a few training steps, and ranking."""

from pathlib import Path
from statistics import median

import torch
from inputs import simulated_file
from measure import Targets, apart, once, resident_megabytes

from lotnext_pyg.evaluation import rank_steps
from lotnext_pyg.models import MODELS, model_class
from lotnext_pyg.predictor.prepared import prepare
from lotnext_pyg.training.trainer import Trainer

# More passes of pretraining take longer, but no more memory.
BRIEFLY = {"graph_epochs": 1, "query_epochs": 1}


def measure(name: str, path: Path) -> tuple[dict[str, float], float]:
    stage = prepare(path, "paper").split.test
    kind = model_class(name)
    made = []
    settings = kind.settings_class.of(
        {key: value for key, value in BRIEFLY.items() if hasattr(kind.settings_class, key)}
    )
    figures = {"set-up, s": once(lambda: made.append(Trainer(kind, settings, stage, torch.device("cpu"), 0)))}
    trainer = made[0]
    steps = stage.steps[:: len(stage.steps) // 512]
    if trainer.learns:
        batches = trainer.model.batches(stage.fitted)
        step = median(once(lambda batch=batch: trainer.step(batch)) for batch in batches[:3])
        figures |= {"a step, s": step, "an epoch at that rate, s": step * len(batches)}
    rank_steps(trainer.model, stage.history, steps[:1])
    figures["ranking, ms a step"] = (
        1e3 * once(lambda: rank_steps(trainer.model, stage.history, steps)) / len(steps)
    )
    return figures, resident_megabytes()


def run(targets: Targets) -> None:
    for name in MODELS:
        figures, megabytes = apart(measure, name, simulated_file("gowalla"))
        for label, value in figures.items():
            targets.figure(f"{name}: {label}", value)
        targets.under(f"{name}: peak MB", megabytes, 8000)
