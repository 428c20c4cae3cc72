import subprocess
import sys
import warnings

import pytest
import torch

from lotnext_pyg.errors import InputError, reported
from lotnext_pyg.training import choose_device, devices

BUILDS = ["sm_75", "sm_80", "sm_90"]


@pytest.fixture
def install(monkeypatch):
    def cards(capabilities, builds=BUILDS):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"Card {index}")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: builds)

    devices._warn_once.cache_clear()
    return cards


@pytest.mark.filterwarnings("ignore:Not using")
@pytest.mark.parametrize(
    ("card", "builds", "usable"),
    [
        ((8, 0), BUILDS, True),
        ((8, 9), BUILDS, True),
        ((7, 0), BUILDS, False),
        ((6, 1), [*BUILDS, "compute_90"], False),
        ((12, 0), BUILDS, False),
        ((12, 0), [*BUILDS, "compute_90"], True),
        ((12, 1), ["sm_120"], True),
        ((9, 0), ["sm_90a"], True),
        ((10, 0), ["compute_90a"], False),
        ((10, 3), ["compute_100f"], True),
        ((12, 0), ["compute_100f"], False),
        ((9, 4), ["gfx90a", "gfx942"], True),
    ],
)
def test_auto_takes_only_a_card_that_torch_has_kernels_for(install, card, builds, usable):
    install([card], builds)
    assert str(choose_device()) == ("cuda:0" if usable else "cpu")


def test_a_skipped_card_is_named_once_and_refused_if_asked_for(install):
    install([(6, 1), (8, 6)])
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        assert choose_device() == choose_device() == torch.device("cuda:1")
    assert len(notes) == 1
    assert "Card 0, sm_61" in str(notes[0].message)
    for name in ("cuda", "cuda:0", torch.device("cuda")):
        with pytest.raises(InputError, match=r"sm_61.*only for sm_75, sm_80, sm_90"):
            choose_device(name)


def test_a_process_keeps_to_its_own_card(install, monkeypatch):
    install([(6, 1), (8, 6), (8, 6)])
    monkeypatch.setenv("WORLD_SIZE", "3")
    monkeypatch.setenv("LOCAL_RANK", "2")
    assert str(choose_device()) == "cuda:2"
    monkeypatch.setenv("LOCAL_RANK", "0")
    with pytest.raises(InputError, match="sm_61"):
        choose_device()


def test_a_card_whose_driver_is_too_old(install, monkeypatch):
    install([(8, 0)])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert str(choose_device()) == "cpu"
    with pytest.raises(InputError, match="driver"):
        choose_device("cuda")


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
        RuntimeError("CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported"),
        RuntimeError("Triton Error [CUDA]: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_a_full_gpu_gets_advice(lotnext, village_file, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("lotnext_pyg.NextPOI.fit", fail)
    message = lotnext("train", village_file, "--out", "run", "--model", "lotnext", status=2)
    assert "smaller batch size" in message
    assert str(error).splitlines()[0] in message


def test_other_failures_keep_their_traceback():
    with pytest.raises(RuntimeError, match="illegal"), reported():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")


def test_reporting_does_not_import_torch():
    script = "import sys, lotnext_pyg.errors; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"False"
