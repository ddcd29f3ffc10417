"""Plain-text tables."""

from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[object]], align: str) -> str:
    """Line up the rows. `align` has a "<" or a ">" for each column."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(align, widths, strict=True))
    return "\n".join(layout.format(*row).rstrip() for row in cells)
