"""Which values are ids, and when two spellings are one id."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from lotnext_pyg.errors import InputError

JOINER = "|"  # between the parts of an id that is made of several columns
ROUNDED = r"^-?\d([.,]\d+[eE]\+?\d|E\+\d|e\+[1-9])\d*$"  # 1.23457E+15; not the hex 12e345, or R's exact 1e+05
_WHOLE_FLOAT = r"^(-?\d+)\.0+$"
# What programs write for no value. The doubtful ones could be a name too; "Nan" and "Null" always are.
_MISSING = ["\\N", "NULL", "null", "nan", "NaN", "<NA>", "#N/A", "#REF!", "#VALUE!", "#NAME?"]
_DOUBTFUL = ["NA", "na", "N/A", "n/a", "NAN", "None", "none", "undefined"]
_SAMPLE_IDS = 1000


def checked_ids(values: pl.Series) -> pl.Series:
    """Ids as integers or text. Null where a value marks a missing id, or was rounded by a spreadsheet."""
    ids = _typed(values)
    if ids.dtype != pl.String or ids.cast(pl.Int64, strict=False).count() == ids.count():
        return ids
    distinct = ids.drop_nulls().unique(maintain_order=True)
    is_false = distinct.is_in(_MISSING) | distinct.str.contains(ROUNDED)
    others = distinct.filter(~is_false & ~distinct.is_in(_DOUBTFUL)).head(_SAMPLE_IDS)
    are_codes = others.str.contains(r"\d").sum() > 0.9 * len(others)
    if are_codes:
        is_false |= distinct.is_in(_DOUBTFUL)
    if is_false.any():
        ids = ids.set(ids.is_in(distinct.filter(is_false).implode()), None)
    floats = distinct.filter(distinct.str.contains(_WHOLE_FLOAT))
    twins = floats.filter(without_point(floats).is_in(distinct.implode()))
    return ids.replace(twins, without_point(twins)) if len(twins) else ids


def joined_ids(columns: Iterable[pl.Series]) -> pl.Series:
    """One id from several columns. Different parts never give the same id.

    >>> joined_ids([pl.Series(["a|b", "a"]), pl.Series(["7.0", "b|7"])]).to_list()
    ['a\\\\|b|7', 'a|b\\\\|7']
    """
    escapes = {"\\": "\\\\", JOINER: "\\" + JOINER}
    parts = [
        pl.lit(without_point(checked_ids(column).cast(pl.String)).str.replace_many(escapes))
        for column in columns
    ]
    return pl.select(pl.concat_str(parts, separator=JOINER)).to_series()


def without_point(ids: pl.Series) -> pl.Series:
    """Text ids with ``7.0``, as pandas writes 7 in a column that has a gap, made ``7``."""
    return ids.str.replace(_WHOLE_FLOAT, "$1")


def spelled_as(ids: pl.Series, known: pl.Series) -> pl.Series:
    """Text ids, with ``7`` and ``7.0`` each spelled as ``known`` has it."""
    if not (ids.str.ends_with(".0").any() or known.str.ends_with(".0").any()):
        return ids
    spellings = pl.DataFrame({"whole": without_point(known), "known": known}).drop_nulls()
    spellings = spellings.unique("whole", keep="first", maintain_order=True)
    whole = without_point(ids)
    respelled = whole.replace_strict(
        spellings["whole"], spellings["known"], default=None, return_dtype=pl.String
    )
    is_known = ids.is_in(known.implode())
    return pl.select(pl.when(is_known).then(ids).otherwise(pl.coalesce(respelled, whole))).to_series()


def _typed(values: pl.Series) -> pl.Series:
    if values.dtype.is_integer():
        return values
    if values.dtype.is_decimal():
        return without_point(values.cast(pl.String))
    if values.dtype.is_float():  # how pandas holds integers when one is missing
        return values.set((values % 1 != 0) | (values.abs() > 2**53), None).cast(pl.Int64)
    if values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary):
        raise InputError(f"The {values.name} ids are of type {values.dtype}. Give them as text or integers")
    text = values.cast(pl.String)
    is_empty = text == ""
    return text.set(is_empty, None) if is_empty.any() else text


def conform_ids(values: Any, known: pl.Series) -> pl.Series:
    """``values`` in the type of ``known``. The number 7 and the text 007 are one id if the types differ."""
    if not isinstance(values, pl.Series):
        values = _in_python(values)
        several = isinstance(values, Iterable) and not isinstance(values, str)
        listed = [_in_python(value) for value in (values if several else [values])]
        try:
            values = pl.Series(listed, strict=False)
        except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            raise InputError(f"Give {known.name} ids as text or integers, not {listed!r:.100}") from None
    given = _typed(values.rename(known.name))
    if given.has_nulls():
        raise InputError(
            f"A {known.name} id is missing or is not an id: {values.filter(given.is_null())[0]!r}"
        )
    if given.dtype == pl.String:
        given = spelled_as(given, known) if known.dtype == pl.String else without_point(given)
    if given.dtype == known.dtype or given.is_empty():
        return given.cast(known.dtype)
    if known.dtype == pl.String:
        spellings = _by_number(
            known.filter(known.cast(given.dtype, strict=False).is_in(given.implode())), given.dtype
        )
        texts = given.replace_strict(*spellings, default=given.cast(pl.String), return_dtype=pl.String)
        return spelled_as(texts, known)
    numbers = given.cast(known.dtype, strict=False)
    if numbers.has_nulls():
        raise InputError(
            f"The model was trained on {known.name} ids of type {known.dtype}, "
            f"and {given.filter(numbers.is_null())[0]!r} is not one"
        )
    _by_number(given.unique(), known.dtype)
    return numbers


def _in_python(value: Any) -> Any:
    """NumPy's and PyTorch's numbers and arrays as Python's numbers and lists."""
    return value.tolist() if hasattr(value, "tolist") else value


def _by_number(texts: pl.Series, dtype: pl.DataType) -> tuple[pl.Series, pl.Series]:
    numbers = texts.cast(dtype)
    if numbers.is_duplicated().any():
        rivals = texts.filter(numbers == numbers.filter(numbers.is_duplicated())[0]).sort().to_list()
        raise InputError(
            f"The {texts.name} ids {rivals} are one number. Give ids as text, both to train and to predict"
        )
    return numbers, texts
