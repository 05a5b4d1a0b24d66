"""Setting and reading coordinates, and picking and interpolating by them."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from located import COORDS, ROWS, assert_grid, bare, flipped, grid, narrowed, result, shuffled, value
from support import column, refused

HOUR = np.timedelta64(1, "h")


def literal(key):
    if isinstance(key, np.ndarray):
        return f"[{', '.join(map(literal, key))}]"
    if isinstance(key, np.timedelta64):
        return f"INTERVAL '{key // np.timedelta64(1, 's')} seconds'"
    return f"TIMESTAMP '{key}'" if isinstance(key, np.datetime64) else str(key)


def between_keys(rng, dim, count):
    """Distinct points inside the range, none of which is as near to two coordinates."""
    low, high = COORDS[dim].min(), COORDS[dim].max()
    shares = (rng.choice(50, count, replace=False) * 2 + 1) / 101
    if dim in ("time", "step"):
        return low + ((high - low) * shares).astype("m8[s]")
    return low + (high - low) * shares


@pytest.fixture(params=COORDS)
def dim(request):
    return request.param


@pytest.fixture
def x(session, rng, dim):
    x = shuffled(rng, grid(rng, dim, "lat" if dim == "level" else "level"))
    session.register("t", {"x": x})
    return x


def test_label_sets_and_removes_coordinates(session, x, dim):
    keys = COORDS[dim]
    expected = x.assign_coords({dim: keys})
    assert_grid(value(session, f"tensor_label(x, '{dim}', {literal(keys)})"), expected)
    for given in (keys, list(keys), pd.Index(keys), pd.Index(keys).tolist(), expected[dim]):
        assert_grid(value(session, f"tensor_label(x, '{dim}', $1)", [given]), expected)
    assert_grid(value(session, f"tensor_label(x, '{dim}', NULL)"), bare(x, dim))
    found = value(
        session, f"tensor_sel(tensor_label(x, '{dim}', {literal(keys)}), '{dim}', {literal(keys[1])}) + 1"
    )
    assert_grid(found, expected.sel({dim: keys[1]}) + 1)


def test_labels_lists_coordinates(session, x, dim):
    found = column(session, f"SELECT tensor_labels(x, '{dim}') FROM t")
    np.testing.assert_array_equal(found[0].values.to_numpy(), x[dim].values, strict=True)


def test_coord_weighs_by_latitude(session, rng):
    x = shuffled(rng, grid(rng, "level", "lat"))
    session.register("t", {"x": x, "y": narrowed(x)})
    assert_grid(value(session, "tensor_coord(x, 'level')"), x.level)
    assert value(session, "tensor_coord(y, 'lat')").dtype == "float32"
    found = value(
        session, "tensor_weighted_mean(x, 'lat', tensor_cos(tensor_radians(tensor_coord(x, 'lat'))))"
    )
    assert_grid(found, x.weighted(np.cos(np.deg2rad(x.lat))).mean("lat"))


def test_sel_by_constants(session, rng, x, dim):
    for keys in (COORDS[dim][2], rng.permutation(COORDS[dim])[:3], COORDS[dim][:1]):
        assert_grid(value(session, f"tensor_sel(x, '{dim}', {literal(keys)})"), x.sel({dim: keys}))
        assert_grid(value(session, f"tensor_sel(x, '{dim}', $1)", [keys]), x.sel({dim: keys}))
    twice = COORDS[dim][[1, 0, 1]]
    assert_grid(value(session, f"tensor_sel(x, '{dim}', $1)", [twice]), bare(x.sel({dim: twice}), dim))


def test_nearest_and_interp_by_constants(session, rng, x, dim):
    points, ordered = between_keys(rng, dim, 3), x.sortby(dim)
    for point in points[:2]:
        found = value(session, f"tensor_sel(x, '{dim}', {literal(point)}, 'nearest')")
        assert_grid(found, ordered.sel({dim: point}, method="nearest"))
        assert_grid(
            value(session, f"tensor_interp(x, '{dim}', $1)", [point]), ordered.interp({dim: point}), 1e-9
        )
    span = COORDS[dim].max() - COORDS[dim].min()
    points = np.array(
        [*points, COORDS[dim].max() + span, COORDS[dim][0], COORDS[dim][-1], COORDS[dim].min() - span]
    )
    assert_grid(
        value(session, f"tensor_interp(x, '{dim}', $1)", [points]), ordered.interp({dim: points}), 1e-9
    )


def test_by_a_column(session, rng, x, dim):
    keys, points = (
        xr.DataArray(each, dims="row") for each in (COORDS[dim][[3, 0, 2]], between_keys(rng, dim, ROWS))
    )
    session.register("t", {"x": x, "key": keys, "point": points})
    ordered = x.sortby(dim)
    assert_grid(value(session, f"tensor_sel(x, '{dim}', key)"), x.sel({dim: keys}))
    assert_grid(
        value(session, f"tensor_sel(x, '{dim}', point, 'nearest')"),
        ordered.sel({dim: points}, method="nearest"),
    )
    each = [ordered[row].interp({dim: points.values[row]}).drop_vars(dim) for row in range(ROWS)]
    assert_grid(value(session, f"tensor_interp(x, '{dim}', point)"), xr.concat(each, "row"), 1e-9)
    pairs = xr.concat([keys, keys[::-1]], "pair")
    found = value(
        session, f"tensor_rename(tensor_sel(x, '{dim}', [key, {literal(COORDS[dim][1])}]), '{dim}', 'pair')"
    )
    pairs[1] = COORDS[dim][1]
    assert_grid(found, x.sel({dim: pairs}))
    with refused("no coordinate", f"'{dim}'", "nearest"):
        value(session, f"tensor_sel(x, '{dim}', point)")


def test_a_null_value_gives_a_null_row(session, x, dim):
    session.register("t", {"x": x, "id": np.arange(ROWS), "key": COORDS[dim][:ROWS]})
    for function in ("tensor_sel", "tensor_interp"):
        found = column(session, f"SELECT {function}(x, '{dim}', CASE WHEN id <> 1 THEN key END) FROM t")
        assert found.is_null().to_pylist() == [False, True, False]
        assert column(session, f"SELECT {function}(x, '{dim}', NULL) FROM t").null_count == ROWS


def test_between(session, rng, x, dim):
    keys = np.sort(COORDS[dim])
    for low, high in [keys[1:3], np.sort(between_keys(rng, dim, 2)), (None, keys[2]), (keys[1], None)]:
        kept = x.sortby(dim).sel({dim: slice(low, high)})[dim]
        expected = x.isel({dim: x[dim].isin(kept).values})
        if kept.size:
            assert_grid(value(session, f"tensor_between(x, '{dim}', $1, $2)", [low, high]), expected)
        bounds = ", ".join("NULL" if bound is None else literal(bound) for bound in (low, high))
        assert_grid(
            value(session, f"tensor_sum(tensor_between(x, '{dim}', {bounds}), '{dim}')"), expected.sum(dim)
        )


@pytest.mark.parametrize(
    ("low", "high"),
    [
        ("2020-01", "2020-01"),
        ("2020-02-01", "2020-02-01"),
        ("2020", "2020-02-01T06"),
        ("2020-01-31 18:00", "2021"),
    ],
)
def test_a_date_as_text_covers_its_period(session, rng, low, high):
    x = grid(rng, "time")
    session.register("t", {"x": x})
    assert_grid(value(session, f"tensor_between(x, 'time', '{low}', '{high}')"), x.sel(time=slice(low, high)))


@pytest.mark.parametrize(
    ("dim", "given", "position"),
    [
        ("time", "'2020-02-01T06:00'", 3),
        ("time", "'2020-02-01T08:00:00+02:00'", 3),
        ("time", "'2020-02-01T06:00Z'", 3),
        ("time", "'2020-02-01T04-02'", 3),
        ("time", "TIMESTAMP '2020-02-01T08:00:00' AT TIME ZONE '+02:00'", 3),
        ("time", "DATE '2020-02-01'", 2),
        ("time", "TIMESTAMP '2020-01-31 12:00:00' + 3 * INTERVAL '6 hours'", 3),
        ("time", "$zoned", 3),
        ("time", "$day", 2),
        ("step", "'6h'", 2),
        ("step", "'90 minutes'", 1),
        ("step", "INTERVAL '1 day'", 3),
        ("step", "$span", 2),
        ("level", "850.0", 2),
        ("level", "CAST(850 AS DECIMAL(6, 2))", 2),
        ("level", "(SELECT 850)", 2),
        ("lat", "-29.6", 3),
    ],
)
def test_ways_to_spell_a_coordinate(session, x, dim, given, position):
    params = {
        "zoned": datetime.datetime(2020, 2, 1, 1, tzinfo=datetime.timezone(datetime.timedelta(hours=-5))),
        "day": datetime.date(2020, 2, 1),
        "span": datetime.timedelta(hours=6),
    }
    assert_grid(
        value(session, f"tensor_sel(x, '{dim}', {given})", params), x.sel({dim: COORDS[dim][position]})
    )


def test_float32_coordinates_are_found_as_they_are_written(session, rng):
    x = narrowed(grid(rng, "lat"))
    session.register("t", {"x": x, "lat": [30.2] * ROWS})
    for expression in (
        "tensor_sel(x, 'lat', 30.2)",
        "tensor_sel(x, 'lat', lat)",
        "tensor_interp(x, 'lat', 30.2)",
    ):
        assert_grid(value(session, expression), x[:, 1])
    assert_grid(value(session, "tensor_interp(x, 'lat', 60.1)"), x[:, 0])
    assert_grid(value(session, "tensor_between(x, 'lat', 0.3, 30.2)"), x[:, 1:3])


@pytest.mark.parametrize("keys", ["tensor_coord(part, 'lat')", "tensor_labels(part, 'lat')", "$lat"])
@pytest.mark.parametrize("narrow", ["neither", "whole", "part"])
def test_sel_cuts_one_grid_to_another(session, rng, keys, narrow):
    whole, part = grid(rng, "lat", "level"), grid(rng, "lat", "level")[:, [3, 0, 1]]
    sides = {"whole": whole, "part": part}
    sides = {name: narrowed(side) if name == narrow else side for name, side in sides.items()}
    session.register("t", sides)
    found = value(session, f"part - tensor_sel(whole, 'lat', {keys})", {"lat": sides["part"].lat})
    assert_grid(found, (part - whole.reindex_like(part)).assign_coords(lat=sides["part"].lat))


def test_interp_moves_one_grid_to_another(session, rng):
    x = flipped(grid(rng, "lat", "level", dtype="int16"))
    y = grid(rng, "lat", "level").assign_coords(lat=[70, 45, 0.3, -5, -50], level=[400, 600, 850, 999])
    session.register("t", {"x": x, "y": y})
    moved = (
        "tensor_interp(tensor_interp(x, 'lat', tensor_coord(y, 'lat')), 'level', tensor_coord(y, 'level'))"
    )
    assert_grid(value(session, f"{moved} + y"), x.interp(lat=y.lat, level=y.level) + y, 1e-6)


def test_values_at_stations(session, rng):
    x = shuffled(rng, grid(rng, "lat", "time", "level"))
    names = {"station": ["a", "b", "c", "d"]}
    at = {dim: xr.DataArray(between_keys(rng, dim, 4), names) for dim in ("lat", "level")}
    session.register("t", {"x": x})
    params, ordered = at | {"level": flipped(at["level"])}, x.sortby(["lat", "level"])
    found = value(
        session, "tensor_sel(tensor_sel(x, 'lat', $lat, 'nearest'), 'level', $level, 'nearest')", params
    )
    assert_grid(found, ordered.sel(at, method="nearest"))
    found = value(session, "tensor_interp(tensor_interp(x, 'lat', $lat), 'level', $level)", params)
    assert_grid(found, ordered.interp(at), 1e-9)


def test_a_tie_goes_to_the_greater_and_the_range_reaches_one_step_further(session, rng):
    x = grid(rng, "level")
    for stored in (x, flipped(x)):
        session.register("t", {"x": stored})
        for point in (600, 775, 300, 1150):
            found = value(session, f"tensor_sel(x, 'level', {point}, 'nearest')")
            assert_grid(found, stored.sel(level=point, method="nearest"))


def test_cells_and_unbatch_add_the_coordinate(session, rng, x, dim):
    session.register("t", {"id": np.arange(ROWS), "x": x, "y": flipped(x * 2)})
    cells = session.sql(
        "SELECT unnest(c) FROM (SELECT unnest(tensor_cells(x)) AS c FROM t WHERE id = 1)"
    ).to_arrow()
    cells = cells.rename_columns([name.rpartition(".")[2] for name in cells.column_names])
    expected = x[1].to_dataframe("value").reset_index()
    np.testing.assert_array_equal(cells[f"{dim}_coord"], expected[dim])
    np.testing.assert_array_equal(x[dim].values[cells[dim]], expected[dim])
    np.testing.assert_array_equal(cells["value"], expected["value"])
    query = (
        f"SELECT x + y AS r, {dim}_coord AS {dim} FROM unbatch(t, '{dim}') WHERE id = 1 ORDER BY {dim}_index"
    )
    assert_grid(session.sql(query).to_xarray("r", along=dim), x[1] * 3)
    query = f"SELECT y AS r FROM unbatch(t, '{dim}') WHERE {dim}_coord = $1 ORDER BY id"
    assert_grid(result(session, query, [COORDS[dim][1]]), flipped(x * 2).sel({dim: COORDS[dim][1]}))


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("tensor_sel(x, 'level', 851)", ["851", "850", "nearest"]),
        ("tensor_sel(x, 'level', 850.5)", ["850.5"]),
        ("tensor_sel(x, 'level', 1151, 'nearest')", ["1151", "500", "1000"]),
        ("tensor_sel(x, 'level', CAST('NaN' AS DOUBLE), 'nearest')", ["NaN"]),
        ("tensor_sel(x, 'level', 850, 'pad')", ["'nearest'"]),
        ("tensor_sel(x, 'level', '850')", ["a number"]),
        ("tensor_sel(x, 'level', [850, NULL])", ["NULL"]),
        ("tensor_sel(x, 'level', true)", ["a number"]),
        ("tensor_sel(x, 'time', '2020-02')", ["'2020-02'", "tensor_between"]),
        ("tensor_sel(x, 'time', 3)", ["a time"]),
        ("tensor_sel(x, 'time', id)", ["'time'"]),
        ("tensor_sel(x, 'time', '2020-02-30')", ["2020-02-30"]),
        ("tensor_sel(x, 'time', '9999-12', 'nearest')", ["outside"]),
        ("tensor_sel(x, 'step', INTERVAL '1 month')", []),
        ("tensor_sel(tensor_flip(x, 'level'), 'level', 850)", ["no coordinates", "tensor_label"]),
        ("tensor_sel(twice, 'level', 5)", ["more than once"]),
        ("tensor_interp(twice, 'level', 5.5)", ["more than once"]),
        ("tensor_sel(tensor_between(x, 'level', 1, 2), 'level', 850)", ["'level'"]),
        ("tensor_select(x, 'level', 850)", ["850", "out of range"]),
        ("tensor_select(x, 'time', '2020-02-01')", ["tensor_sel"]),
        ("tensor_between(x, 'level', 850, 500)", ["'low' is above 'high'"]),
        ("tensor_between(x, 'level', id, 500)", ["constant"]),
        ("tensor_coord(x, 'time')", ["tensor_labels"]),
        ("tensor_label(x, 'level', [1, 2, 3])", ["3 coordinates"]),
        ("tensor_label(x, 'level', [1, 2, 3, 2])", ["2 is repeated"]),
        ("tensor_label(x, 'level', [1, 2, 3, NULL])", ["NULL"]),
        ("x['850']", ["850"]),
    ],
)
def test_refusals(session, rng, expression, words):
    twice = grid(rng, "level").assign_coords(level=[5, 5, 6, 7])
    session.register("t", {"id": np.arange(ROWS), "x": grid(rng, "level", "time", "step"), "twice": twice})
    with refused(*words):
        value(session, expression)


def test_stations_in_a_table_and_rows_of_other_sizes(session, rng):
    x = shuffled(rng, grid(rng, "time", "lat", "level"))
    rows = [bare(x[row, :size], "time") for row, size in enumerate([2, 6, 1])]
    at = {dim: xr.DataArray(between_keys(rng, dim, 30), dims="station") for dim in ("lat", "level")}
    session.register("t", {"id": np.arange(ROWS), "x": rows})
    session.register("stations", {"n": np.arange(30), **at})
    ordered = xr.concat([row.sum("time") for row in rows], "row").sortby(["lat", "level"])
    for expression, expected in {
        "tensor_interp(tensor_interp(x, 'lat', lat), 'level', level)": ordered.interp(at),
        "tensor_sel(tensor_sel(x, 'lat', lat, 'nearest'), 'level', level, 'nearest')": ordered.sel(
            at, "nearest"
        ),
    }.items():
        found = column(session, f"SELECT tensor_sum({expression}) FROM t, stations ORDER BY id, n")
        np.testing.assert_allclose(found, expected.transpose("row", "station").values.ravel(), 1e-9)
