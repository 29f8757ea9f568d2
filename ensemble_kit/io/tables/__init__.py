"""Reads a table from a file, and never drops a row or a cell without saying so.

A file becomes a table in three steps:

1. `delimited`, `workbook`, `parquet` or `libsvm` hands it to a well-kept reader (`formats` picks one).
2. `layout` finds the header and the data among rows of text.
3. `columns` gives the text its types, with the help of `numbers` and `dates`.

`training` reads a whole file and works the types out. `matching` streams one with the types that a model
stores. `writing` is the way back to CSV.
"""

from ensemble_kit.io.tables.records import ReadingOptions, TableError, TableWarning
from ensemble_kit.io.tables.training import read_table

__all__ = ["ReadingOptions", "TableError", "TableWarning", "read_table"]
