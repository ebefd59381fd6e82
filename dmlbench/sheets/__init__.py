"""Tables as people save them: any common separator, decimal commas, a title line, blank rows, any letter case."""

from dmlbench.sheets.cells import Sheet
from dmlbench.sheets.rows import read_sheet

__all__ = ["Sheet", "read_sheet"]
