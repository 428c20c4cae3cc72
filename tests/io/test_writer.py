import polars as pl
import pytest

from lotnext_pyg.errors import InputWarning
from lotnext_pyg.io.writer import table_bytes


def test_text_stays_text_in_a_spreadsheet():
    plain, formulas = ["007", "-5", "-aB_c", "@ann", "a=b"], ["=1+1", "@SUM(A1)", "-2+cmd|x", "+f(1)"]
    table = pl.DataFrame({"poi": plain + formulas, "lat": -1.5})
    with pytest.warns(InputWarning, match="spreadsheet"):
        written = pl.read_csv(table_bytes(table), schema=table.schema)
    assert written["poi"].to_list() == plain + [f"'{text}" for text in formulas]
    assert pl.read_json(table_bytes(table, "json")).equals(table)
