"""Reads a table from a file, and never drops a row or a cell without saying so.

1. `formats` hands the file to a library, by way of `delimited`, `workbook` or `libsvm`.
2. `layout` finds the header and the data among rows of text.
3. `columns` decides what a column of text means, and `values` parses it.

`training` reads a whole file, and records how. `matching` streams another as the model recorded.
"""

from ensemble_kit.io.tables.records import ReadingOptions, TableError, TableWarning
from ensemble_kit.io.tables.training import read_table

__all__ = ["ReadingOptions", "TableError", "TableWarning", "read_table"]
