"""NetCDF's formats give the values that xarray reads."""

import netCDF4
import pytest
import xarray as xr
from gridded import QUIET, assert_table, assert_values, load, opened, save, values, weather
from support import INTEGERS, random_array

pytestmark = QUIET

CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
FORMATS = [*CLASSIC, "NETCDF4_CLASSIC", "NETCDF4"]


def create(path, format="NETCDF4", **sizes):
    file = netCDF4.Dataset(path, "w", format=format)
    for dim, size in sizes.items():
        file.createDimension(dim, size)
    return file


@pytest.mark.parametrize("unlimited", [[], ["time"]], ids=["fixed", "records"])
@pytest.mark.parametrize("format", FORMATS)
def test_a_dataset(session, tmp_path, rng, format, unlimited):
    data = weather(rng)
    path = save(data, tmp_path / "x.nc", format=format, unlimited_dims=unlimited)
    assert_table(session.sql(f"FROM '{path}'"), data)
    assert_table(opened(session, path.rename(tmp_path / "plain"), along="lon"), data, "lon")


def test_scipys_writer(session, tmp_path, rng):
    data = weather(rng)
    data.to_netcdf(tmp_path / "x.nc", engine="scipy", unlimited_dims=["time"])
    assert_table(opened(session, tmp_path / "x.nc"), data)


@pytest.mark.parametrize("format", FORMATS)
def test_each_dtype_in_records_of_odd_sizes(session, tmp_path, rng, format):
    integers = INTEGERS if format in ("NETCDF3_64BIT_DATA", "NETCDF4") else ["int8", "int16", "int32"]
    with create(tmp_path / "x.nc", format, step=None, cell=3) as file:
        for dtype in [*integers, "float32", "float64"]:
            file.createVariable(f"x_{dtype}", dtype, ("step", "cell"))[:] = random_array(rng, dtype, (5, 3))
            file.createVariable(f"fixed_{dtype}", dtype, ("cell",))[:] = random_array(rng, dtype, 3)
            file.createVariable(f"one_{dtype}", dtype)[...] = 7
    assert_table(opened(session, tmp_path / "x.nc"), load(tmp_path / "x.nc"), "step")


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("format", CLASSIC)
def test_a_lone_record_variable_has_no_padding(session, tmp_path, rng, format, dtype):
    x = random_array(rng, dtype, (5, 3))
    with create(tmp_path / "x.nc", format, step=None, cell=3) as file:
        file.createVariable("x", dtype, ("step", "cell"))[:] = x
    assert_values(values(session, f"FROM '{tmp_path}/x.nc'"), x)


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_no_records(session, tmp_path, format):
    with create(tmp_path / "x.nc", format, step=None, cell=3) as file:
        file.createVariable("x", "f4", ("step", "cell"))
        file.createVariable("step", "i4", ("step",))
    assert opened(session, tmp_path / "x.nc").to_arrow().shape == (0, 2)


@pytest.mark.parametrize("shape", [(3, 701, 401), (9, 211, 199), (700, 21, 19)], ids=str)
@pytest.mark.parametrize("unlimited", [[], ["time"]], ids=["fixed", "records"])
def test_variables_of_several_slabs(session, tmp_path, rng, shape, unlimited):
    data = weather(rng, *shape)[["t2m", "count"]]
    path = save(data, tmp_path / "classic.nc", unlimited_dims=unlimited)
    assert_table(opened(session, path), data)
    part = values(session, "SELECT tensor_take(t2m, 'lat', [-1, 2]) FROM t OFFSET 1")
    assert_values(part, data.t2m[1:, [-1, 2]])


@pytest.mark.parametrize(
    "options",
    [
        {"contiguous": True},
        {"compression": "zlib", "shuffle": False},
        {"compression": "zlib", "fletcher32": True},
        {"compression": "zlib", "significant_digits": 3},
        {"compression": "zstd"},
        {"compression": "bzip2"},
        {"compression": "blosc_lz4"},
        {"endian": "big"},
    ],
    ids=str,
)
def test_filters(session, tmp_path, rng, options):
    chunks = {} if "contiguous" in options else {"chunksizes": (3, 40, 50)}
    with create(tmp_path / "x.nc", a=7, b=50, c=60) as file:
        dtype = ">f4" if "endian" in options else "f4"
        file.createVariable("x", dtype, ("a", "b", "c"), **chunks, **options)[:] = rng.integers(
            0, 9, (7, 50, 60)
        )
    assert_table(opened(session, tmp_path / "x.nc"), load(tmp_path / "x.nc"), "a")


def test_what_was_never_written(session, tmp_path, rng):
    with create(tmp_path / "x.nc", step=None, cell=5) as file:
        file.createVariable("long", "f4", ("step", "cell"))[:] = rng.random((7, 5))
        file.createVariable("short", "i2", ("step", "cell"), fill_value=-1, chunksizes=(2, 2))[:3] = 4
        file.createVariable("holes", "i4", ("step", "cell"), chunksizes=(2, 2))[6, 4] = 4
        file.createVariable("untouched", "f8", ("step", "cell"), fill_value=-9.0)
        file.createVariable("fixed", "f4", ("cell",), fill_value=-9.0)
        file.createVariable("word", str, ("step",))[1] = "second"
    assert_table(opened(session, tmp_path / "x.nc"), load(tmp_path / "x.nc"), "step")


def test_two_unlimited_dimensions(session, tmp_path, rng):
    with create(tmp_path / "x.nc", step=None, cell=None) as file:
        file.createVariable("x", "f4", ("step", "cell"), chunksizes=(2, 2))[:7, :5] = rng.random((7, 5))
    assert_table(opened(session, tmp_path / "x.nc"), load(tmp_path / "x.nc"), "step")


def test_many_variables_and_attributes(session, tmp_path, rng):
    notes = {f"note_{number}": "n" * number * 20 for number in range(1, 30)}
    data = xr.Dataset({f"v{number}": (("a", "b"), rng.random((2, 3)), notes) for number in range(40)})
    encoding = {"v7": {"dtype": "int16", "scale_factor": 0.125, "_FillValue": -1}}
    path = save(data, tmp_path / "4.nc", encoding=encoding)
    assert_table(opened(session, path), load(path), "a")


def test_a_group_has_the_coordinates_above_it(session, tmp_path, rng):
    data = weather(rng)
    tree = xr.DataTree.from_dict(
        {"/": data.drop_vars(data.data_vars), "/model/a": data.drop_vars(data.coords)}
    )
    tree.to_netcdf(tmp_path / "x.nc", engine="netcdf4")
    frame = opened(session, tmp_path / "x.nc", group="model/a")
    assert_table(frame, data)
    assert_values(values(session, "SELECT tensor_sel(t2m, 'lat', 55) FROM t"), data.t2m.sel(lat=55))


def test_a_variable_named_as_a_dimension_that_it_is_no_coordinate_of(session, tmp_path, rng):
    x = rng.random((4, 3))
    with create(tmp_path / "x.nc", step=4, depth=3) as file:
        file.createVariable("depth", "f8", ("step", "depth"))[:] = x
        file.createVariable("salt", "f8", ("step", "depth"))[:] = -x
    opened(session, tmp_path / "x.nc")
    assert_values(values(session, "SELECT depth FROM t"), x)
    assert_values(values(session, "SELECT salt FROM t"), -x)


def test_a_dimension_used_twice(session, tmp_path, rng):
    x = rng.random((4, 3, 3))
    with create(tmp_path / "x.nc", step=None, band=3) as file:
        file.createVariable("band", "i4", ("band",))[:] = [5, 6, 7]
        file.createVariable("cov", "f8", ("step", "band", "band"))[:] = x
    assert_values(values(session, f"SELECT cov FROM '{tmp_path}/x.nc'"), x)
