import click
import pytest

from dreamd_server.cli.prices import price_option
from dreamd_server.savings import ANY_MODEL, Price


def parsed(*given):
    command = click.command()(price_option(lambda prices: prices))
    return command.main([f"--price={each}" for each in given], standalone_mode=False)


def test_no_price_leaves_all_to_the_table():
    assert parsed() == {}


def test_one_figure_is_the_input_price_of_every_model_and_implies_the_cache_prices():
    assert parsed("10") == {ANY_MODEL: Price(10, 0, 1, 12.5)}


def test_a_model_has_its_own_price_beside_that_of_the_rest():
    assert parsed("10,20", "ft:acme/m=1=4,8,0,5") == {
        ANY_MODEL: Price(10, 20, 1, 12.5),
        "ft:acme/m=1": Price(4, 8, 0, 5),
    }


@pytest.mark.parametrize("bad", ["", "$3", "m=", "=3", "3,", "1,2,3,4,5", "0", "-1", "3,-1", "nan", "3,nan", "inf"])
def test_a_bad_price_is_named(bad):
    with pytest.raises(click.BadParameter) as raised:
        parsed(bad)
    assert repr(bad) in raised.value.message
