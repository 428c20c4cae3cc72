from datetime import timedelta

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from safetensors.torch import load_file

from lotnext_pyg import InputError, NextPOI
from lotnext_pyg.models.state import observed_state


def test_later_checkins_score_as_the_held_out_part_does(predictor, village):
    model = NextPOI(predictor.kind, device="cpu").fit(village, epochs=1)
    held_out = model.evaluate()
    assert held_out == model.metrics["test"] | {"markov": model.metrics["markov"]}
    assert model.evaluate(village.tail(held_out["n"])) == held_out


def test_evaluate_refuses_what_was_fitted(predictor, earlier):
    unseen = earlier.head(1).with_columns(pl.col("time") + timedelta(seconds=1))
    for rows in (earlier.tail(1), earlier.head(5), unseen):
        with pytest.raises(InputError, match="were fitted"):
            predictor.evaluate(rows)
    assert predictor.evaluate(earlier.tail(1).with_columns(poi=pl.lit("same moment")))["n"] == 1
    with pytest.raises(InputError, match="no held-out"):
        predictor.evaluate()


def test_update_counts_what_a_new_model_would(predictor, village, later):
    expected, weights = (
        predictor.predict(later),
        [weight.clone() for weight in predictor.run.model.parameters()],
    )
    model = predictor.update(later).update(later).run.model
    assert all(map(torch.equal, model.parameters(), weights))
    assert len(predictor.run.history) == len(village)
    if model.open_catalogue:
        fresh = NextPOI(predictor.kind).fit(village, "all", epochs=1).run.model
        sums = [
            [float(counts.nansum()) for counts in one.buffers() if not counts.is_floating_point()][:2]
            for one in (model, fresh)
        ]
        assert sums[0] == sums[1]
    else:
        assert_frame_equal(predictor.predict(users=expected["user"]), expected)


def test_update_adds_users_and_pois(predictor, later):
    predictor.update(later.tail(3).with_columns(user=pl.lit("new"), poi=pl.lit("opened")))
    assert predictor.predict(users=["new"])["known_user"].all()
    assert ("opened" in predictor.predict(users=["3"], k=1000)["poi"]) == predictor.run.model.open_catalogue


@pytest.fixture
def with_a_secret(predictor, earlier):
    secret = earlier.filter(user="3").with_columns(user=pl.lit("secret user"))
    home = secret.head(9).with_columns(
        pl.col("time") + timedelta(seconds=1), poi=pl.lit("secret home"), lat=12.3456
    )
    return NextPOI(predictor.kind, device="cpu").fit(pl.concat([earlier, secret, home]), "all", epochs=1)


def texts(folder):
    return "".join(pl.read_parquet(file).write_csv() for file in folder.rglob("*.parquet"))


def test_forget(with_a_secret, earlier, tmp_path):
    number = with_a_secret.run.ids.users.index_of("secret user")
    with_a_secret.save(tmp_path / "before")
    with_a_secret.forget(["secret user"]).save(tmp_path / "after")
    for trace in ("secret user", "secret home", "12.3456"):
        assert trace in texts(tmp_path / "before")
        assert trace not in texts(tmp_path / "after")
    loaded = NextPOI.load(tmp_path / "after")
    assert loaded.run.visits.sum() == len(earlier)
    assert not loaded.predict(k=1000)["poi"].has_nulls()
    state = loaded.run.model.state_dict() | observed_state(loaded.run.model)
    if "visit_index" in state:
        assert number not in state["visit_index"][0]
        assert not state["user_embedding.weight"][number].any()
    assert not loaded.predict(earlier.head(1).with_columns(user=pl.lit("secret user")))["known_user"].any()
    with pytest.raises(InputError, match="knows no user 'secret user'"):
        loaded.forget(["3", "secret user"])


def test_saved_without_history(predictor, earlier, later, tmp_path):
    predictor.save(tmp_path, history=False)
    assert not (tmp_path / "history").exists()
    weights = load_file(tmp_path / "model/observed.safetensors")
    assert not any(
        weights[name].numel()
        for name in ("visit_index", "counts.own_keys", "counts.samples")
        if name in weights
    )
    # Places that one person alone visited are gone. All else is as it was.
    shared = earlier.filter(pl.col("user").n_unique().over("poi") > 1)
    among = {"candidates": shared["poi"].unique()}
    stranger = later.join(shared, "poi", "semi").head(9).with_columns(user=pl.lit("new"))
    loaded = NextPOI.load(tmp_path, device="cpu")
    assert set(loaded.predict(stranger, k=1000)["poi"]) == set(shared["poi"]) != set(earlier["poi"])
    if "counts.samples" in weights:
        assert len(loaded.predict(stranger).join(predictor.predict(stranger, **among), "poi")) >= 8
    else:
        assert_frame_equal(loaded.predict(stranger), predictor.predict(stranger, **among))
    if "visit_index" in weights:
        recent = earlier.group_by("user").tail(20)
        users = recent.join(recent.join(shared, "poi", "anti"), "user", "anti")["user"].unique()
        assert len(users) > 0
        assert_frame_equal(loaded.predict(earlier, users=users), predictor.predict(users=users, **among))
    with pytest.raises(InputError, match="holds no check-ins"):
        loaded.predict()
    with pytest.raises(InputError, match="were fitted"):
        loaded.evaluate(earlier)
    assert loaded.update(later).run.visits.sum() == len(shared)
