import polars as pl
import pytest
import torch

from lotnext_pyg import NextPOI, check_model
from lotnext_pyg.models import MODELS, DenseScores, Model, Vectors


class Bigram(Model):
    """A model from outside the package, with plain [N, P] scores."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.table = torch.nn.Parameter(torch.zeros(self.num_pois + 1, self.num_pois))

    def score(self, history, steps):
        return self.table.index_select(0, history.poi[steps].clamp(max=self.num_pois))


@pytest.mark.parametrize("name", [*MODELS, f"{__name__}:Bigram"])
def test_every_model(name):
    check_model(name, epochs=4 if name == "tailrank" else 20)


class UsesCategories(Bigram):
    """It also has dropout and batch statistics, which may differ between training and evaluation."""

    def __init__(self, num_users, num_pois, settings=None):
        super().__init__(num_users, num_pois, settings)
        assert self.num_categories == 6
        self.by_category = Vectors(self.num_categories, num_pois, std=0.01)
        self.norm = torch.nn.BatchNorm1d(num_pois)

    def score(self, history, steps):
        lift = torch.nn.functional.dropout(self.by_category(history.category[steps]), 0.5, self.training)
        return super().score(history, steps) + 0.1 * self.norm(lift)


def test_a_model_is_built_knowing_its_categories():
    check_model(UsesCategories, epochs=5)


def test_pairwise_st_rnn():
    check_model("st-rnn", pairwise_loss=True, epochs=30)


class ReadsTheTargetsTime(Bigram):
    def score(self, history, steps):
        following = (steps + 1).clamp(max=len(history) - 1)
        return super().score(history, steps) * (1 + history.hour_of_week[following, None])


class MixesItsBatch(Bigram):
    def score(self, history, steps):
        scores = super().score(history, steps)
        return scores - scores.mean(0)


class Constant(Bigram):
    def score(self, history, steps):
        return 0 * super().score(history, steps)


class KeepsLooseState(Bigram):
    scale = 1

    def observe(self, fitted):
        self.scale = 2

    def score(self, history, steps):
        return self.scale * super().score(history, steps)


class Unseeded(Bigram):
    def observe(self, fitted):
        self.register_buffer("noise", 0.01 * torch.rand(self.num_pois, generator=GENERATOR))

    def score(self, history, steps):
        return self.noise + super().score(history, steps)


class CountsWhatIsToCome(Bigram):
    def score(self, history, steps):
        return super().score(history, steps) * (1 + 0.01 * (history.last_row[steps] - steps)[:, None])


class ReadsTheTargetFaintly(Bigram):
    def score(self, history, steps):
        following = history.poi[(steps + 1).clamp(max=len(history) - 1), None]
        return super().score(history, steps) + 1e-6 * (torch.arange(self.num_pois) == following)


class HasASpareLayer(Bigram):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.spare = torch.nn.Parameter(torch.ones(()))

    def score(self, history, steps):
        return super().score(history, steps) * self.spare.detach()


class EvaluatesOtherwise(Bigram):
    def score(self, history, steps):
        scores = torch.nn.functional.dropout(super().score(history, steps), 0.5, self.training)
        return scores if self.training else 1.5 * scores


class HasUnseededWeights(Bigram):
    def observe(self, fitted):
        self.register_buffer("unused", torch.rand(1, generator=GENERATOR))


class RanksOtherwise(Bigram):
    class Flattering(DenseScores):
        def rank(self, poi):
            return (super().rank(poi) - 1).clamp(min=1)

    def score(self, history, steps):
        return self.Flattering(super().score(history, steps))


GENERATOR = torch.Generator()


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        (ReadsTheTargetsTime, "looks ahead"),
        (MixesItsBatch, "affect each other"),
        (Constant, "did not learn"),
        (KeepsLooseState, "once saved and loaded"),
        (Unseeded, "two results for one seed"),
        (HasUnseededWeights, "its weights differ"),
        (CountsWhatIsToCome, "cutting off later"),
        (ReadsTheTargetFaintly, "changing later"),
        (HasASpareLayer, "never gives a gradient to spare"),
        (EvaluatesOtherwise, "different things in training"),
        (RanksOtherwise, "rank and topk disagree"),
    ],
)
def test_faults_are_named(kind, fault):
    with pytest.raises(AssertionError, match=fault):
        check_model(kind, epochs=3)


@pytest.mark.filterwarnings("ignore:No check-in has coordinates")
@pytest.mark.parametrize("pois", ["aaaaaa", "abcabd"])
@pytest.mark.parametrize("name", MODELS)
def test_the_smallest_data_with_no_coordinates(name, pois):
    table = pl.DataFrame(
        {"user": list("uuuvvw"), "poi": list(pois), "time": [1_700_000_000 + n for n in range(6)]}
    )
    suggested = NextPOI(name).fit(table, "all", epochs=1).predict()
    assert suggested.group_by("user").agg(pl.sum("probability"))["probability"].to_list() == pytest.approx(
        [1, 1, 1], abs=1e-4
    )
