"""What a `PostgresStore` does before it has a server."""

import pytest

from fanin import BadInput, PostgresStore, StoreError
from kit.runs import output_of


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgres://ann:open:sesame@db:5433/shop?sslmode=require", "postgresql://ann@db:5433/shop"),
        ("postgresql://ann@a,[::1]:1/shop?password=sesame&schema=x", "postgresql://ann@a,[::1]:1/shop?schema=x"),
        ("postgresql:///shop?host=/run/postgresql", "postgresql:///shop"),
    ],
)
def test_a_store_shows_its_url_without_the_password(url, shown):
    assert repr(PostgresStore(url)) == f"PostgresStore({shown!r})"


@pytest.mark.parametrize(
    "url",
    [
        *(f"postgresql://ann:12{mark}sesame@db/shop" for mark in "@/?#["),
        "postgresql://ann:sesame/shop",
        "postgresql://db/shop?password=open&sesame",
        "postgresql://db/shop&password=sesame",
        "mysql://ann:sesame@db/shop",
        "host=db password=sesame",
        b"postgresql://ann:sesame@db/shop",
    ],
)
def test_a_url_that_could_be_misread_is_refused_and_not_repeated(url):
    with pytest.raises(StoreError, match="Percent-encode") as caught:
        PostgresStore(url)
    assert "sesame" not in str(caught.value)


@pytest.mark.parametrize(
    "options", [{"schema": 'a"b'}, {"schema": "pg_x"}, {"schema": ""}, {"takeover_after": 0}, {"timeout": "1"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises((BadInput, StoreError), match=next(iter(options))):
        PostgresStore("postgresql://db/shop", **options)


@pytest.mark.parametrize("option", ["connect_timeout=soon", "channel_binding=require", "gssencmode=require"])
def test_an_option_in_the_url_that_cannot_be_honoured_is_named(option):
    with pytest.raises(StoreError, match=option.partition("=")[0]):
        PostgresStore(f"postgresql://db/shop?{option}")


def test_without_the_driver_opening_names_the_extra():
    code = """
        sys.modules["asyncpg"] = None
        from fanin import PostgresStore, StoreError
        try:
            PostgresStore("postgresql://db/shop").__enter__()
        except StoreError as error:
            print(error)
    """
    assert "fanin[postgres]" in output_of(code)
