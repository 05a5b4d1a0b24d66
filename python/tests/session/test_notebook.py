"""A frame's HTML: a table of escaped text, with a heat map of each tensor."""

from xml.etree import ElementTree

import numpy as np
import pytest
import xarray as xr

pytestmark = pytest.mark.filterwarnings("error")

MARKUP = """</td><script>alert("a" && 'b')</script><img src=x>&lt;"""
TAGS = {"div", "p", "table", "thead", "tbody", "tr", "th", "td", "br", "small", "svg", "title", "rect"}


def page(frame):
    """Parsed as XML, which refuses a stray bracket or ampersand where a browser would guess."""
    root = ElementTree.fromstring(frame._repr_html_().replace("<br>", "<br/>"))
    assert {element.tag for element in root.iter()} <= TAGS
    return root


def shown(session, **columns):
    session.register("t", columns)
    return page(session.table("t"))


def texts(root, tag):
    return [" ".join(element.itertext()) for element in root.iter(tag)]


def brightness(root):
    """Each cell of the first heat map."""
    cells = {
        (int(cell.get("y")), int(cell.get("x"))): np.dot(list(bytes.fromhex(cell.get("fill")[1:])), [3, 6, 1])
        for cell in root.find(".//svg").iter("rect")
    }
    height, width = np.max(list(cells), axis=0) + 1
    return np.array([[cells[y, x] for x in range(width)] for y in range(height)])


def assert_follows(found, values):
    assert found.shape == values.shape
    assert (np.diff(found.ravel()[np.argsort(values.ravel())]) > 0).all()


def test_names_types_and_previews(session):
    root = shown(session, id=[7], x=xr.DataArray([[1, 2]], dims=["row", "pos"]))
    assert texts(root, "th") == ["id int64", "x int64[pos=2]"]
    number, tensor = texts(root, "td")
    assert number == "7"
    assert tensor.endswith("[1, 2]")
    assert len(root.findall(".//svg")) == 1


@pytest.mark.parametrize("count", [0, 10, 11, 10**15])
def test_only_the_first_ten_rows_are_read(session, count):
    root = page(session.sql(f"SELECT value FROM range({count})"))
    assert texts(root, "td") == [str(number) for number in range(min(count, 10))]
    assert any("first 10 rows" in note for note in texts(root, "p")) == (count > 10)


@pytest.mark.parametrize("place", ["column", "text", "list", "field", "dimension", "label"])
def test_markup_stays_text(session, place):
    columns = {
        "column": {MARKUP: [1]},
        "text": {"x": [MARKUP]},
        "list": {"x": [[MARKUP]]},
        "field": {"x": [{MARKUP: [1]}]},
        "dimension": {"x": xr.DataArray([[1]], dims=["row", MARKUP])},
        "label": {"x": xr.DataArray([[1]], {"d": [MARKUP]}, ["row", "d"])},
    }[place]
    text = "".join(shown(session, **columns).itertext())
    assert "</td><script>alert(" in text
    assert "<img src=x>&lt;" in text


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", "float64"])
@pytest.mark.parametrize("shape", [(12,), (3, 4), (4, 3)], ids=str)
def test_greater_values_are_brighter(session, rng, dtype, shape):
    values = rng.permutation(12).reshape(shape).astype(dtype) * 10
    assert_follows(brightness(shown(session, x=values[None])), np.atleast_2d(values))


@pytest.mark.parametrize(
    "values", [[False, True], np.int8([-128, 0, 127]), [-1.7e308, 0, 1.7e308], [1e-300, 2e-300]], ids=str
)
def test_any_range_of_values(session, values):
    values = np.array([values])
    assert_follows(brightness(shown(session, x=values)), values)


def test_the_two_largest_dimensions_are_drawn_as_the_query_orders_them(session, rng):
    values = rng.permutation(48).reshape(3, 2, 4, 2)
    values[:, 0, :, 0] = rng.permutation(12).reshape(3, 4)
    session.register("t", {"x": values[None]})
    assert_follows(brightness(page(session.sql("SELECT tensor_swap(x, 0, 2) FROM t"))), values[:, 0, :, 0].T)


def test_large_values_make_a_small_page(session):
    root = shown(session, x=np.add.outer(np.arange(500.0), np.arange(700.0))[None], text=["a" * 100_000])
    assert len(ElementTree.tostring(root)) < 50_000
    found = brightness(root)
    assert (np.diff(found, axis=0) > 0).all() and (np.diff(found, axis=1) > 0).all()


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_stands_apart(session, odd):
    [found] = brightness(shown(session, x=np.array([[1, 3, 2, odd]])))
    assert_follows(found[:3], np.array([1, 3, 2]))
    assert found[3] not in found[:3]


@pytest.mark.parametrize("value", [0, 5, np.nan, np.inf])
def test_equal_values_have_one_colour(session, value):
    assert np.ptp(brightness(shown(session, x=np.full((1, 2, 2), value)))) == 0


def test_null_and_empty_rows_have_no_heat_map(session):
    root = shown(session, x=[None, np.zeros((0, 2)), np.ones((1, 2))])
    assert [cell.find("svg") is not None for cell in root.iter("td")] == [False, False, True]
    assert texts(root, "td")[0] == "NULL"
