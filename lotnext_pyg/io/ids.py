"""Which values are ids, and when two spellings are one id."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from lotnext_pyg.errors import InputError


def checked_ids(values: pl.Series) -> pl.Series:
    if values.dtype.is_integer():
        return values
    if values.dtype.is_float():  # how pandas holds integers when one is missing
        return values.set((values % 1 != 0) | (values.abs() > 2**53), None).cast(pl.Int64)
    if values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary):
        raise InputError(f"The {values.name} ids are of type {values.dtype}. Give them as text or integers")
    text = values.cast(pl.String)
    return text.set(text == "", None)


def conform_ids(values: Any, known: pl.Series) -> pl.Series:
    """``values`` in the type of ``known``. The number 7 and the text 007 are one id if the types differ."""
    if not isinstance(values, pl.Series):
        values = _in_python(values)
        several = isinstance(values, Iterable) and not isinstance(values, str)
        values = pl.Series([_in_python(value) for value in (values if several else [values])], strict=False)
    given = checked_ids(values.rename(known.name))
    if given.has_nulls():
        raise InputError(
            f"A {known.name} id is missing or is not an id: {values.filter(given.is_null())[0]!r}"
        )
    if given.dtype == pl.String and given.str.ends_with(".0").any():  # integers that were saved as floats
        whole = given.str.replace(r"^(\d+)\.0$", "$1")
        given = whole if known.dtype != pl.String or not known.str.ends_with(".0").any() else given
    if given.dtype == known.dtype or given.is_empty():
        return given.cast(known.dtype)
    if known.dtype == pl.String:
        spellings = _by_number(
            known.filter(known.cast(given.dtype, strict=False).is_in(given.implode())), given.dtype
        )
        return (
            given.to_frame()
            .select(pl.first().replace_strict(*spellings, default=pl.first().cast(pl.String)))
            .to_series()
        )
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
