"""The option with which a user gives prices."""

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from dreamd_server.savings import Price

_FORM = "[MODEL=]IN[,OUT[,READ[,WRITE]]]"
_DEAREST = 1e6
_CACHE_READ, _CACHE_WRITE = 0.1, 1.25  # where none is given, as multiples of the input price


def _parse_prices(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> "dict[str, Price]":
    if not given:
        return {}
    from dreamd_server.savings import ANY_MODEL, Price

    prices: dict[str, Price] = {}
    for text in given:
        model, names_a_model, figures = text.rpartition("=")
        try:
            amounts = [float(figure) for figure in figures.split(",")]
        except ValueError:
            amounts = []
        if not 1 <= len(amounts) <= len(Price._fields) or (names_a_model and not model):
            raise click.BadParameter(f"{text!r} is not {_FORM}, as in 3 or my-model=3,15,0.3,3.75")
        if not (amounts[0] > 0 and all(0 <= amount <= _DEAREST for amount in amounts)):
            raise click.BadParameter(f"in {text!r}, prices must be from 0 to {_DEAREST:,.0f}, and the first above 0")
        defaults = [amounts[0], 0, amounts[0] * _CACHE_READ, amounts[0] * _CACHE_WRITE]
        prices[model or ANY_MODEL] = Price(*amounts, *defaults[len(amounts) :])
    return prices


# The command gets `prices`, a Mapping[str, savings.Price] for Totals.add. It is empty if the user gave none.
price_option = click.option(
    "--price",
    "prices",
    metavar=_FORM,
    multiple=True,
    callback=_parse_prices,
    help="US dollars for a million tokens of input, output, cache reads and cache writes, for one model or for all. "
    f"Left out, output is free and the cache costs {_CACHE_READ} and {_CACHE_WRITE} times the input. Repeatable.  "
    "[default: the bundled table's]",
)
