"""Every model on a stand-in for a GPU. It finds tensors on the wrong device, and proves nothing more."""

from contextlib import nullcontext
from unittest.mock import patch

import pytest
import torch
from fake_cuda import CUDA, FakeCuda

from lotnext_pyg import NextPOI
from lotnext_pyg.io.simulator import Preset, simulate
from lotnext_pyg.models import MODELS
from lotnext_pyg.training.trainer import Trainer


@pytest.fixture
def card(monkeypatch):
    mode = FakeCuda()
    mode.replays = 0

    def capture(call):
        def replay():
            mode.replays += 1
            with patch.object(mode, "replaying", True):
                return call()

        return replay

    answers = {
        "is_available": True,
        "device_count": 1,
        "get_arch_list": ["sm_80"],
        "get_device_capability": (8, 0),
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "set_rng_state": None,
        "is_current_stream_capturing": False,
        "is_bf16_supported": True,
        "_lazy_init": None,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    monkeypatch.setattr("lotnext_pyg.ops.backends._runs_triton", lambda _: False)
    monkeypatch.setattr("lotnext_pyg.training.trainer.CudaCapture", lambda _: capture)
    with mode:
        yield mode


@pytest.fixture(scope="module")
def hamlet():
    return simulate(Preset(users=4, pois=40, checkins=480, days=20, spread=1.0, explore=0.25))


def test_the_device_follows_a_tensor(card):
    layer = torch.nn.Linear(2, 2).to("cuda")
    result = layer(torch.ones(3, 2, device="cuda"))[torch.tensor([0, 1])].T * torch.tensor(2.0)
    result.sum().backward()
    assert result.device == layer.weight.grad.device == result.new_zeros(1).device == CUDA
    assert result.detach().cpu().numpy().shape == (2, 2)
    assert result.is_cuda


@pytest.mark.parametrize(
    "mix",
    [
        lambda here, there: here + there,
        lambda here, there: torch.cat([there, here]),
        lambda here, there: here[there],
        lambda here, there: there.index_select(0, here),
        lambda here, there: there.__setitem__(here, here.clone()),
    ],
)
def test_a_mix_of_devices_is_caught(card, mix):
    with pytest.raises(RuntimeError, match="same device"):
        mix(torch.arange(3), torch.arange(3).to(CUDA))


def test_numpy_is_caught(card):
    with pytest.raises(TypeError, match="numpy"):
        torch.ones(3).cuda()[1:].numpy()


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x[x > 0],
        lambda x: x.cpu(),
        lambda x: x.repeat_interleave(x),
        lambda x: torch.tensor([1], device=x.device),
    ],
)
def test_a_wait_is_caught_only_during_a_replay(card, wait):
    values = torch.arange(3, device=CUDA)
    wait(values)
    card.replaying = True
    with pytest.raises(RuntimeError, match="waits"):
        wait(values)


@pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")
@pytest.mark.parametrize("name", MODELS)
def test_fit_resume_predict_and_save(card, hamlet, name, tmp_path):
    model = NextPOI(name, max_epochs=2)
    assert model.device == CUDA
    epoch = Trainer.epoch

    def stop_in_the_second(trainer, number, progress):
        if number == 2:
            raise InterruptedError
        return epoch(trainer, number, progress)

    stopped = nullcontext() if name in ("popular", "personal", "markov") else pytest.raises(InterruptedError)
    epochs = 2 if name == "tailrank" else None  # it would not train on so little validation
    with patch.object(Trainer, "epoch", stop_in_the_second), stopped:
        model.fit(hamlet, refit=False, epochs=epochs, out=tmp_path / "run")
    model.fit(hamlet, refit=False, epochs=epochs, out=tmp_path / "run", resume=True)
    assert all(value.is_cuda for value in model.run.model.state_dict().values())

    pois = model.run.ids.pois
    filters = {"candidates": pois[:20], "exclude": pois[:2], "radius_km": 1e4, "new_only": True}
    model.save(tmp_path / "copy")
    loaded = NextPOI.load(tmp_path / "copy")
    for options in ({"explain": name == "tailrank"}, filters):
        suggested = model.predict(k=3, **options)
        assert len(suggested) > 0
        assert loaded.predict(k=3, **options).equals(suggested)
    assert loaded.evaluate()["mrr"] == pytest.approx(model.metrics["test"]["mrr"])

    span = hamlet["time"].max() - hamlet["time"].min()
    later = hamlet.with_columns(hamlet["time"] + 2 * span).tail(20)
    assert loaded.evaluate(later)["n"] > 0
    loaded.update(later).forget(hamlet["user"][:1])
    assert loaded.predict(k=1)["user"].n_unique() == hamlet["user"].n_unique() - 1


def test_a_lotnext_step_is_replayed_with_no_wait(card, hamlet):
    NextPOI("lotnext").fit(hamlet, epochs=4)
    assert card.replays > 0


def test_the_report(card, hamlet, tmp_path):
    pytest.importorskip("matplotlib")
    from lotnext_pyg.report.page import write_report

    write_report(NextPOI("lotnext").fit(hamlet, epochs=1), tmp_path / "report.html", user=hamlet["user"][0])
    assert "<img" in (tmp_path / "report.html").read_text()
