"""Outside answers to exported questions, as ranks on the same steps as our models'."""

import warnings

import polars as pl
import torch

from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.evaluation.breakdown import NO_POI, TOP, Predictions
from lotnext_pyg.io.answers import read_answers
from lotnext_pyg.io.encoding import as_tensor, numbers_of
from lotnext_pyg.io.ids import without_point
from lotnext_pyg.io.sources import Source
from lotnext_pyg.report.comparison import AnswerCounts
from lotnext_pyg.study.questions import Exam


def score_answers(exam: Exam, source: Source, label: str) -> tuple[Predictions, AnswerCounts]:
    """Each target's rank in the answer to its question, and counts of what was amiss.

    A target that is not listed, or is outside the catalogue, has an infinite rank. A question's first answer
    stands, as does a POI's best place in it. An unknown POI keeps its place, and ties share their mean rank.
    """
    origin = f"the answers of {label}"
    rows = read_answers(source, origin)
    rows = rows.with_columns(step=numbers_of(rows["question"], exam.question_ids))
    if rows["step"].has_nulls():
        stray = rows["question"].filter(rows["step"].is_null())[0]
        raise InputError(
            f"{stray!r}, among {origin}, is no question of this comparison, whose first is "
            f"{exam.question_ids[0]!r}. Give the data and the options that the questions were exported with"
        )
    is_first_attempt = pl.col("attempt") == pl.col("attempt").min().over("step")
    repeated_questions = rows.filter(~is_first_attempt)["step"].n_unique()
    rows = rows.filter(is_first_attempt).sort("step", "order", maintain_order=True)

    catalogue = exam.data.ids.pois[: exam.stage.num_pois].cast(pl.String)
    rows = rows.with_columns(poi=_as_catalogued(rows["poi"], catalogue))
    distinct = rows.unique(["step", "poi"], keep="first", maintain_order=True)
    distinct = distinct.select(
        "step",
        poi=numbers_of(distinct["poi"], catalogue).fill_null(NO_POI),
        rank=pl.col("order").rank("average").over("step"),
        nth=pl.int_range(pl.len()).over("step"),
    )
    counts = AnswerCounts(
        missing_questions=len(exam.stage.steps) - distinct["step"].n_unique(),
        repeated_questions=repeated_questions,
        repeated_pois=len(rows) - len(distinct),
        unknown_pois=int((distinct["poi"] == NO_POI).sum()),
        longest_answer=len(distinct) and 1 + int(as_tensor(distinct["nth"]).max()),
    )
    if 2 * counts.unknown_pois > len(distinct):
        unknown = rows["poi"].filter(numbers_of(rows["poi"], catalogue).is_null())[0]
        message = f"Most POIs in {origin} are not in the catalogue, such as {unknown!r}. Are they its ids?"
        warnings.warn(message, InputWarning, 3)
    return _predictions(exam, distinct), counts


def _as_catalogued(pois: pl.Series, catalogue: pl.Series) -> pl.Series:
    """Each id as the catalogue spells it, if that has just one which differs in spaces or leading zeros."""

    def bare(ids: pl.Series) -> pl.Series:
        return without_point(ids.str.strip_chars()).str.replace(r"^0+(\d+)$", "$1")

    known = pl.DataFrame({"bare": bare(catalogue), "id": catalogue}).unique("bare", keep="none")
    respelled = known["id"].gather(numbers_of(bare(pois), known["bare"]))
    return pois.zip_with(pois.is_in(catalogue.implode()) | respelled.is_null(), respelled)


def _predictions(exam: Exam, answers: pl.DataFrame) -> Predictions:
    step, poi, rank, nth = (as_tensor(answers[name]) for name in ("step", "poi", "rank", "nth"))
    targets = exam.stage.history.poi[exam.stage.steps + 1]
    is_target = poi == targets[step]
    ranks = torch.full((len(targets),), torch.inf, dtype=torch.float64)
    ranks[step[is_target]] = rank[is_target]
    is_top = nth < TOP
    best = torch.full((len(targets), TOP), NO_POI)
    best[step[is_top], nth[is_top]] = poi[is_top]
    return Predictions(ranks, best)
