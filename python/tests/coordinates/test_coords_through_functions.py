"""Coordinates stay with their elements, or go."""

import numpy as np
import pytest
import xarray as xr
from located import ROWS, assert_grid, bare, grid, shuffled, value

ONE = xr.DataArray([1] * ROWS, dims="row")

FOLLOWED = {
    "tensor_slice(x, 'lat', 1, 4)": lambda x: x.isel(lat=slice(1, 4)),
    "tensor_slice(x, 'time', NULL, NULL, -2)": lambda x: x.isel(time=slice(None, None, -2)),
    "tensor_take(x, 'lat', [-1, 0, 2])": lambda x: x.isel(lat=[-1, 0, 2]),
    "tensor_take(x, 'lat', [true, false, false, true, true])": lambda x: x.isel(lat=[0, 3, 4]),
    "tensor_select(x, 'lat', 1)": lambda x: x.isel(lat=1),
    "tensor_select(x, 'lat', one)": lambda x: x.isel(lat=1),
    "tensor_concat(tensor_slice(x, 'lat', 3), tensor_slice(x, 'lat', 0, 2), 'lat')": (
        lambda x: x.isel(lat=[3, 4, 0, 1])
    ),
    "tensor_swap(x, 'lat', 'time')": lambda x: x,
    "tensor_rearrange(x, 'lat time -> time lat')": lambda x: x,
    "tensor_rename(x, 'lat', 'y')": lambda x: x.rename(lat="y"),
    "tensor(x, ['y', 't'])": lambda x: x.rename(lat="y", time="t"),
    "tensor_cast(x, 'int16')": lambda x: x,
    "tensor_squeeze(tensor_unsqueeze(x, 'member', 1))": lambda x: x,
    "tensor_expand_like(tensor_sum(x, 'lat'), x)": lambda x: x.sum("lat").broadcast_like(x),
    "tensor_like(tensor_to_list(x), x)": lambda x: x,
    "tensor_unstack(x, 'lat')[2]": lambda x: x.isel(lat=1),
    "tensor_cumsum(x, 'time')": lambda x: x.cumsum("time"),
    "tensor_argmax(x, 'time')": lambda x: x.argmax("time"),
    "tensor_diff(x, 'time')": lambda x: x.diff("time"),
    "tensor_roll(x, 'lat', 2)": lambda x: x.roll(lat=2),
    "tensor_shift(x, 'time', one)": lambda x: x.shift(time=1),
    "tensor_rolling(x, 'time', 3)": lambda x: x.rolling(time=3).mean(),
    "tensor_coarsen(x, {time: 2})": lambda x: x.coarsen(time=2).mean(),
    "tensor_quantile(x, 'time', [0.25, 0.5])": lambda x: x.quantile([0.25, 0.5], "time"),
    "tensor_pad(x, {lat: 5})": lambda x: x,
    "tensor_collate(x)": lambda x: x.rename(row="batch"),
}
DROPPED = {
    "tensor_flip(x, 'lat')": lambda x: x.isel(lat=slice(None, None, -1)),
    "tensor_take(x, 'lat', [1, 1])": lambda x: x.isel(lat=[1, 1]),
    "tensor_take(x, 'lat', [one, 0])": lambda x: x.isel(lat=[1, 0]),
    "tensor_slice(x, 'lat', one)": lambda x: x.isel(lat=slice(1, None)),
    "tensor_concat(x, x, 'lat')": lambda x: xr.concat([x, x], "lat"),
    "tensor_concat(x, tensor_label(x, 'lat', NULL), 'lat')": lambda x: xr.concat([x, x], "lat"),
    "tensor_pad(x, {lat: 6})": lambda x: x.pad(lat=(0, 1), constant_values=0),
    "tensor_pad(x, {lat: 4}, 0, 'left')": lambda x: x.isel(lat=slice(1, None)),
    "tensor_pad(x, {lat: 3 + one}, 0, 'left')": lambda x: x.isel(lat=slice(1, None)),
    "tensor_sort(x, 'lat')": lambda x: x.copy(data=np.sort(x.values, 1)),
    "tensor_gather(x, 'lat', tensor_argsort(x, 'lat'))": lambda x: x.copy(data=np.sort(x.values, 1)),
    "tensor_rename(tensor_top_k(x, 'lat', 5)['values'], 'top', 'lat')": (
        lambda x: x.copy(data=-np.sort(-x.values, 1))
    ),
    "tensor_concat_agg(x, 'lat')": lambda x: xr.concat(list(x), "lat"),
}


@pytest.fixture
def x(session, rng):
    x = shuffled(rng, grid(rng, "lat", "time"))
    session.register("t", {"x": x, "one": ONE})
    return x


@pytest.mark.parametrize("expression", FOLLOWED)
def test_coordinates_follow(session, x, expression):
    assert_grid(value(session, expression), FOLLOWED[expression](x))


@pytest.mark.parametrize("expression", DROPPED)
def test_coordinates_go(session, x, expression):
    assert_grid(value(session, expression), bare(DROPPED[expression](x), "lat"))


def test_a_flip_is_not_undone_but_a_backward_slice_is(session, x):
    assert_grid(value(session, "x - tensor_flip(x, 'lat')"), x - bare(x[:, ::-1], "lat"))
    assert_grid(value(session, "x - tensor_slice(x, 'lat', NULL, NULL, -1)"), x - x)


def test_merged_dimensions_have_no_coordinates(session, x):
    expected = xr.DataArray(x.values.reshape(ROWS, -1), dims=["row", "cell"])
    assert_grid(value(session, "tensor_flatten(x, ['lat', 'time'], 'cell')"), expected)


@pytest.mark.parametrize("dim", ["level", "step"])
def test_a_block_has_the_mean_coordinate(session, rng, dim):
    x = grid(rng, dim)
    session.register("t", {"x": x})
    assert_grid(value(session, f"tensor_coarsen(x, {{{dim}: 2}}, 'max')"), x.coarsen({dim: 2}).max())


def test_only_text_labels_choose_a_dimension(session, rng):
    x = grid(rng, "lat", "level").assign_coords(level=list("uvwz"))
    session.register("t", {"x": x})
    assert_grid(value(session, "x['v']"), x.sel(level="v"))
    assert_grid(value(session, "x[['z']] || x[['u']]"), x.sel(level=["z", "u"]))
    assert_grid(value(session, "tensor_sel(x, 'level', ['w', 'u'])"), x.sel(level=["w", "u"]))
