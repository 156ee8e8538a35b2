"""The size of each prompt, with dreamd and without."""

import math
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

_HEIGHT = 12
_TICKS = 4
_AXIS_WIDTH = 7
_WIDEST_CALL = 6
_EIGHTHS = " ▁▂▃▄▅▆▇█"


def _short(tokens: float) -> str:
    for unit, size in (("M", 1e6), ("k", 1e3)):
        if tokens >= size * 0.9995:
            return f"{tokens / size:.3g}{unit}"
    return f"{tokens:.0f}"


def _rounded_up(step: float) -> float:
    unit = 10.0 ** math.floor(math.log10(step))
    return next(unit * factor for factor in (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9, 10) if unit * factor >= step)


@dataclass(frozen=True)
class Chart:
    calls: list[tuple[int, int]]  # the tokens of each, without dreamd and with it

    def _columns(self, width: int) -> list[tuple[int, int]]:
        """Where calls share a column it shows their largest, so that no peak is hidden."""
        count = len(self.calls)
        width = min(width, count * _WIDEST_CALL)
        groups = (
            self.calls[at * count // width : max((at + 1) * count // width, at * count // width + 1)]
            for at in range(width)
        )
        return [(max(whole for whole, _ in group), max(sent for _, sent in group)) for group in groups]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        columns = self._columns(max(1, options.max_width - _AXIS_WIDTH))
        top = _TICKS * _rounded_up(max(1, *map(max, columns)) / _TICKS)
        for row in reversed(range(_HEIGHT)):
            label = f"{_short(top * (row + 1) / _HEIGHT)} ┤" if (row + 1) % (_HEIGHT // _TICKS) == 0 else "│"
            line = Text().append(label.rjust(_AXIS_WIDTH), "dim")
            for history, context in columns:
                eighths = min(8, max(round((context * _HEIGHT / top - row) * 8), row == 0))
                if eighths > 0:
                    line.append(_EIGHTHS[eighths], "cyan")
                else:
                    line.append("░" if history * _HEIGHT / top - row >= 0.5 else " ", "dim")
            line.rstrip()
            yield line
        yield Text("0 └".rjust(_AXIS_WIDTH) + "─" * len(columns), "dim")
        last = f"model call {len(self.calls):,}"
        legend = Text.assemble(" " * _AXIS_WIDTH, ("█", "cyan"), " with dreamd  ", ("░", "dim"), " without  ")
        yield legend.append(last.rjust(_AXIS_WIDTH + len(columns) - len(legend)), "dim")
