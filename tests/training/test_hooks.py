import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from lotnext_pyg import InputError, NextPOI
from lotnext_pyg.models.baselines.flashback import Flashback


class Halving(Flashback):
    def scheduler(self, optimizer):
        return LambdaLR(optimizer, lambda done: 0.5**done)


class HalvingEachBatch(Halving):
    schedules_each_batch = True


class OnPlateau(Flashback):
    def scheduler(self, optimizer):
        return ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.9)


def test_a_callback_is_given_each_epoch(village):
    seen = []
    model = NextPOI("flashback", max_epochs=2).fit(village, callbacks=[seen.append])
    curve = model.metrics["curve"]
    assert [(one.phase, one.epoch, one.loss, one.validation) for one in seen] == [
        (entry["phase"], entry["epoch"], entry["loss"], entry["validation"]) for entry in curve
    ]
    assert seen[-1].model is model.run.model
    with pytest.raises(InputError, match="must be a function"):
        NextPOI("flashback").fit(village, callbacks=["logs"])


def test_tensorboard_reads_what_the_command_logs(lotnext, village_file, tmp_path):
    options = "--model", "flashback", "--set", "max_epochs=2", "--tensorboard", "logs"
    lotnext("train", village_file, "--out", "run", *options)
    logged = EventAccumulator(str(tmp_path / "logs")).Reload().Scalars("select/mrr")
    curve = NextPOI.load(tmp_path / "run").metrics["curve"]
    assert [event.value for event in logged] == pytest.approx(
        [entry["validation"]["mrr"] for entry in curve[:2]]
    )


@pytest.mark.parametrize(
    ("kind", "shares"),
    [
        (Halving, [1, 1 / 2, 1 / 4, 1 / 8]),
        (HalvingEachBatch, [1, 1 / 8, 1 / 64, 1 / 512]),
        (OnPlateau, [1, 1, 1 / 2, 1 / 4]),
    ],
)
def test_a_schedule_is_followed_across_an_interruption(village, tmp_path, kind, shares):
    rates = []

    def stop_after_two(epoch):
        rates.append(epoch.learning_rate)
        if epoch.epoch == 2:
            raise KeyboardInterrupt

    options = {"epochs": 4, "out": tmp_path, "callbacks": [stop_after_two]}
    with pytest.raises(KeyboardInterrupt):
        NextPOI(kind, device="cpu").fit(village, **options)
    resumed = NextPOI(kind, device="cpu").fit(village, resume=True, **options)
    assert rates == pytest.approx([0.01 * share for share in shares])
    whole = NextPOI(kind, device="cpu").fit(village, epochs=4)
    torch.testing.assert_close(resumed.run.model.state_dict(), whole.run.model.state_dict(), rtol=0, atol=0)


def test_a_plateau_of_anything_but_each_epochs_loss_is_refused(village):
    class Rising(Flashback):
        def scheduler(self, optimizer):
            return ReduceLROnPlateau(optimizer, mode="max")

    class EachBatch(OnPlateau):
        schedules_each_batch = True

    for kind in (Rising, EachBatch):
        with pytest.raises(InputError, match="each epoch's training loss"):
            NextPOI(kind).fit(village, epochs=1)
