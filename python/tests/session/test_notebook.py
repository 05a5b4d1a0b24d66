"""A frame's HTML: a table of escaped text, with a heat map of each tensor."""

import base64
import io
from xml.etree import ElementTree

import numpy as np
import pytest
import xarray as xr
from PIL import Image

pytestmark = pytest.mark.filterwarnings("error")

MARKUP = """</td><script>alert("a" && 'b')</script><img src=x>&lt;"""
TAGS = {"div", "p", "table", "thead", "tbody", "tr", "th", "td", "br", "small", "svg", "title"}
TAGS |= {"image", "rect", "path", "text"}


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


def colours(image):
    png = base64.b64decode(image.get("href").removeprefix("data:image/png;base64,"))
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), int)


def brightness(root):
    """Each cell of the first heat map."""
    return colours(root.find(".//image")) @ [3, 6, 1]


def labels(root, role):
    """From left to right, and from the top down."""
    found = root.findall(f".//text[@class='tensql-{role}']")
    return [text.text for text in sorted(found, key=lambda text: (int(text.get("x")), int(text.get("y"))))]


def drawn(session, array):
    return shown(session, x=array.expand_dims("row"))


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


# As an atlas has it.
ATLAS = xr.DataArray(
    [[5.0, 0, 9, 2], [11, 7, 3, 8], [1, 10, 4, 6]], {"lat": [60.0, 2.5, -30], "lon": [-10, 0, 10, 20]}
)


@pytest.mark.parametrize("dims", [("lat", "lon"), ("lon", "lat")], ids=str)
@pytest.mark.parametrize("lat", [[0, 1, 2], [2, 1, 0], [1, 2, 0]], ids=str)
@pytest.mark.parametrize("lon", [[0, 1, 2, 3], [3, 2, 1, 0]], ids=str)
def test_north_is_up_however_a_grid_is_stored(session, dims, lat, lon):
    root = drawn(session, ATLAS.isel(lat=lat, lon=lon).transpose(*dims))
    assert_follows(brightness(root), ATLAS.values)
    assert labels(root, "y") == ["60", "2.5", "-30"]
    assert labels(root, "x") == ["-10", "0", "10", "20"]
    assert labels(root, "name") == ["lat", "lon"]


@pytest.mark.parametrize(
    ("name", "attributes"),
    [("Latitude", {}), ("y", {}), ("j", {"units": "degrees_north"}), ("j", {"standard_name": "latitude"})],
)
def test_latitude_is_known_by_its_name_or_attributes(session, name, attributes):
    grid = ATLAS.sortby("lat").T.rename(lat=name, lon="i")
    grid[name].attrs = attributes
    assert_follows(brightness(drawn(session, grid)), ATLAS.values)


def test_a_region_across_the_first_meridian_stays_whole(session):
    root = drawn(session, ATLAS.assign_coords(lon=[350, 0, 10, 20]))
    assert_follows(brightness(root), ATLAS.values)
    assert labels(root, "x") == ["350", "0", "10", "20"]


@pytest.mark.parametrize("dims", [("y", "x"), ("lon", "lat")], ids=str)
def test_without_coordinates_row_0_is_on_top(session, dims):
    assert_follows(brightness(drawn(session, xr.DataArray(ATLAS.values, dims=dims))), ATLAS.values)


def test_a_map_is_drawn_though_another_dimension_is_larger(session):
    levels = xr.DataArray(np.arange(1, 10), {"level": np.arange(1, 10) * 100})
    root = drawn(session, levels * ATLAS)
    assert_follows(brightness(root), ATLAS.values)
    assert labels(root, "where") == ["level=100"]


def test_the_scale_has_the_colours_of_the_cells(session):
    root = drawn(session, ATLAS)
    cells, bar = map(colours, root.iter("image"))
    assert labels(root, "scale") == ["11", "5.5", "0"]
    assert bar[[0, -1], 0].tolist() == [cells[1, 0].tolist(), cells[0, 1].tolist()]
    assert labels(root, "key") == []


def test_the_scale_covers_the_cells_that_sampling_skips(session):
    grid = xr.DataArray(np.full((721, 1440), 1e5), {"lat": np.arange(721) / 4 - 90, "lon": np.arange(1440)})
    grid[0, 0] += 1
    root = drawn(session, grid)
    assert labels(root, "scale") == ["100001", "100000.5", "100000"]
    assert labels(root, "y") == ["90", "45", "0", "-45", "-90"]
    assert len(ElementTree.tostring(root)) < 50_000


@pytest.mark.parametrize(("odd", "label"), [(np.nan, "NaN"), (-np.inf, "±inf")])
def test_what_is_not_finite_has_a_key(session, odd, label):
    root = drawn(session, ATLAS.where(ATLAS != 5, odd))
    cells, bar = map(colours, root.iter("image"))
    assert labels(root, "key") == [label]
    assert "#" + bytes(cells[0, 0].tolist()).hex() in [rect.get("fill") for rect in root.iter("rect")]
    assert np.linalg.norm(bar - cells[0, 0], axis=-1).min() > 80


@pytest.mark.parametrize(("value", "scale"), [(7.0, ["7"]), (np.nan, [])])
def test_a_grid_of_one_value(session, value, scale):
    assert labels(drawn(session, xr.full_like(ATLAS, value)), "scale") == scale


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["u", "v"], ["u", "v"]),
        (np.float32([0.1, 0.2]), ["0.1", "0.2"]),
        (np.array(["2020-01-01", "2020-02-01"], "M8[ns]"), ["2020-01-01", "2020-02-01"]),
        (np.array(["2020-01-01T00", "2020-01-01T06"], "M8[ns]"), ["2020-01-01T00:00", "2020-01-01T06:00"]),
        (np.array([6, 12], "m8[h]").astype("m8[ns]"), ["6 hours", "12 hours"]),
    ],
)
def test_each_kind_of_key(session, keys, expected):
    root = drawn(session, xr.DataArray(np.eye(2), {"key": keys}, ["key", "other"]))
    assert (labels(root, "y"), labels(root, "x")) == (expected, ["0", "1"])


def test_markup_on_the_axes_stays_text(session):
    root = drawn(
        session,
        xr.DataArray(np.ones((1, 2, 2)), {"<i>": ["<u>"], "<b>": ["<a>", "&lt;"]}, ["<i>", "<b>", "<s>"]),
    )
    assert labels(root, "name") == ["<b>", "<s>"]
    assert labels(root, "y") == ["<a>", "&lt;"]
    assert labels(root, "where") == ["<i>=<u>"]


@pytest.mark.parametrize("statement", ["EXPLAIN SELECT 1", "CREATE TABLE t AS SELECT 1"])
def test_other_statements(session, statement):
    assert page(session.sql(statement)).find("table") is not None
