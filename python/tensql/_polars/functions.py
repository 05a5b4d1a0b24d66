"""The registry's functions as methods. scripts/generate_functions.py writes this file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import EllipsisType
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import polars as pl

# What a method gives if more calls can be fused to it.
Chained = TypeVar("Chained")


class Array(Protocol):
    """An array of NumPy, torch or xarray."""

    @property
    def ndim(self) -> int: ...


# `None` is SQL's NULL, and `...` an optional argument that is left out.
Constant: TypeAlias = float | str | Sequence[Any] | Mapping[str, Any] | Array | EllipsisType | None
Data: TypeAlias = pl.Expr | Constant


class Functions(ABC, Generic[Chained]):
    @abstractmethod
    def _chain(self, name: str, *values: Any) -> Chained: ...

    @abstractmethod
    def _plain(self, name: str, *values: Any) -> pl.Expr: ...

    def named(self, dims: Constant = ...) -> Chained:
        """Makes a tensor from lists of numbers, or gives a tensor's dimensions these names.

        In SQL, `tensor(values [, dims])`, where this expression comes first:

            SELECT tensor([[1, 2, 3], [4, 5, 6]], ['y', 'x'])
            -- int64[y=2, x=3] [[1, 2, 3], [4, 5, 6]]
        """
        return self._chain("tensor", dims)

    def label(self, dim: Constant, labels: Constant) -> Chained:
        """Gives a dimension text labels, or coordinates: numbers, timestamps or durations. They fix its size,
        and must be distinct. NULL removes them.

        In SQL, `tensor_label(x, dim, labels)`, where this expression comes first:

            SELECT tensor_label(tensor([3, 4], ['wind']), 'wind', ['u', 'v'])
            -- int64[wind={u, v}] [3, 4]
        """
        return self._chain("tensor_label", dim, labels)

    def rename(self, dim: Constant, name: Constant) -> Chained:
        """Sets the name of one dimension.

        In SQL, `tensor_rename(x, dim, name)`, where this expression comes first:

            SELECT tensor_rename(tensor([3, 4], ['pos']), 'pos', 'time')
            -- int64[time=2] [3, 4]
        """
        return self._chain("tensor_rename", dim, name)

    def cast(self, dtype: Constant) -> Chained:
        """Converts to another dtype. Fractions are cut towards zero; a value out of range is an error.

        In SQL, `tensor_cast(x, dtype)`, where this expression comes first:

            SELECT tensor_cast([1.9, -2.5], 'int8')
            -- int8[2] [1, -2]
        """
        return self._chain("tensor_cast", dtype)

    def like(self, x: Data) -> Chained:
        """Gives `values` the names, labels and coordinates of `x`. Their other sizes may differ.

        In SQL, `tensor_like(values, x)`, where this expression comes first:

            SELECT tensor_like([5, 6], tensor_label(tensor([3, 4], ['wind']), 0, ['u', 'v']))
            -- int64[wind={u, v}] [5, 6]
        """
        return self._chain("tensor_like", x)

    def batch_like(self, x: Data) -> Chained:
        """Names the first dimension of `values` `batch`, and gives the rest the names and labels of `x`.

        In SQL, `tensor_batch_like(values, x)`, where this expression comes first:

            SELECT tensor_batch_like([[5, 6]], tensor([3, 4], ['wind']))
            -- int64[batch=1, wind=2] [[5, 6]]
        """
        return self._chain("tensor_batch_like", x)

    def full(self, value: Data, dims: Constant = ...) -> Chained:
        """A tensor of this shape in which every element is `value`, and has its dtype. If the shape is a list
        column, `dims` says how many dimensions there are.

        In SQL, `tensor_full(shape, value [, dims])`, where this expression comes first:

            SELECT tensor_full([2, 2], 0.5, ['y', 'x'])
            -- float64[y=2, x=2] [[0.5, 0.5], [0.5, 0.5]]
        """
        return self._chain("tensor_full", value, dims)

    def arange(self, name: Constant) -> Chained:
        """The integers from 0 up to `n`, without it, along a dimension `name`.

        In SQL, `tensor_arange(n, name)`, where this expression comes first:

            SELECT tensor_arange(x, 'step') FROM (VALUES (3)) t(x)
            -- int64[step=3] [0, 1, 2]
        """
        return self._chain("tensor_arange", name)

    def empty_like(self) -> Chained:
        """A tensor with no elements and the dtype of `x`. It has the dimensions of `x`, with the first that
        has no labels cut to size 0. At rank 0 it has one dimension.

        In SQL, `tensor_empty_like(x)`, where this expression comes first:

            SELECT tensor_empty_like(tensor([3, 4], ['pos']))
            -- int64[pos=0] []
        """
        return self._chain("tensor_empty_like")

    def fill_null(self, value: Data) -> Chained:
        """Replaces the null elements of a tensor, which other functions refuse.

        In SQL, `tensor_fill_null(x, value)`, where this expression comes first:

            SELECT tensor_fill_null([1, NULL, 3], 0)
            -- int64[3] [1, 0, 3]
        """
        return self._chain("tensor_fill_null", value)

    def shape(self) -> pl.Expr:
        """The size of each dimension.

        In SQL, `tensor_shape(x)`, where this expression comes first:

            SELECT tensor_shape([[1, 2, 3], [4, 5, 6]])
            -- [2, 3]
        """
        return self._plain("tensor_shape")

    def dims(self) -> pl.Expr:
        """The name of each dimension, or NULL for one that has none.

        In SQL, `tensor_dims(x)`, where this expression comes first:

            SELECT tensor_dims(tensor([[1, 2]], ['y', 'x']))
            -- [y, x]
        """
        return self._plain("tensor_dims")

    def labels(self, dim: Constant) -> pl.Expr:
        """The labels or coordinates of a dimension, or NULL if it has none.

        In SQL, `tensor_labels(x, dim)`, where this expression comes first:

            SELECT tensor_labels(tensor_label([3, 4], 0, ['u', 'v']), 0)
            -- [u, v]
        """
        return self._plain("tensor_labels", dim)

    def rank(self) -> pl.Expr:
        """The number of dimensions.

        In SQL, `tensor_rank(x)`, where this expression comes first:

            SELECT tensor_rank([[1, 2]])
            -- 2
        """
        return self._plain("tensor_rank")

    def dtype(self) -> pl.Expr:
        """The name of the dtype.

        In SQL, `tensor_dtype(x)`, where this expression comes first:

            SELECT tensor_dtype([0.5])
            -- float64
        """
        return self._plain("tensor_dtype")

    def type(self) -> pl.Expr:
        """The whole type in its notation, with `?` for a size that may differ by row.

        In SQL, `tensor_type(x)`, where this expression comes first:

            SELECT tensor_type(tensor([[1, 2]], ['y', 'x']))
            -- int64[y=1, x=2]
        """
        return self._plain("tensor_type")

    def size(self, dim: Constant = ...) -> pl.Expr:
        """The number of elements, or the size of one dimension.

        In SQL, `tensor_size(x [, dim])`, where this expression comes first:

            SELECT tensor_size(tensor([[1, 2, 3], [4, 5, 6]], ['y', 'x']), 'x')
            -- 3
        """
        return self._plain("tensor_size", dim)

    def len(self) -> pl.Expr:
        """The size of the first dimension, or 1 at rank 0.

        In SQL, `tensor_len(x)`, where this expression comes first:

            SELECT tensor_len([[1, 2, 3], [4, 5, 6]])
            -- 2
        """
        return self._plain("tensor_len")

    def dim_index(self, dim: Constant) -> pl.Expr:
        """The position of a dimension, from 0.

        In SQL, `tensor_dim_index(x, dim)`, where this expression comes first:

            SELECT tensor_dim_index(tensor([[1, 2]], ['y', 'x']), 'x')
            -- 1
        """
        return self._plain("tensor_dim_index", dim)

    def spatial_dims(self) -> pl.Expr:
        """The positions of the dimensions named `lat`, `lon` and `ngrid`.

        In SQL, `tensor_spatial_dims(x)`, where this expression comes first:

            SELECT tensor_spatial_dims(tensor([[[1]]], ['time', 'lat', 'lon']))
            -- [1, 2]
        """
        return self._plain("tensor_spatial_dims")

    def values(self) -> pl.Expr:
        """The elements as one flat list, in row-major order.

        In SQL, `tensor_values(x)`, where this expression comes first:

            SELECT tensor_values([[1, 2, 3], [4, 5, 6]])
            -- [1, 2, 3, 4, 5, 6]
        """
        return self._plain("tensor_values")

    def to_list(self) -> pl.Expr:
        """The elements as nested lists.

        In SQL, `tensor_to_list(x)`, where this expression comes first:

            SELECT tensor_to_list(tensor_swap([[1, 2, 3], [4, 5, 6]], 0, 1))
            -- [[1, 4], [2, 5], [3, 6]]
        """
        return self._plain("tensor_to_list")

    def cells(self) -> pl.Expr:
        """A list of structs for `unnest`, one for each element: its index or label in each dimension, any
        coordinate as `<name>_coord`, and its `value`. A dimension without a name is called `dim_0`,
        `dim_1` and so on.

        In SQL, `tensor_cells(x)`, where this expression comes first:

            SELECT tensor_cells(tensor_label(tensor([[3, 4]], ['t', 'wind']), 'wind', ['u', 'v']))
            -- [{t: 0, wind: u, value: 3}, {t: 0, wind: v, value: 4}]
        """
        return self._plain("tensor_cells")

    def nonzero(self) -> pl.Expr:
        """As `tensor_cells`, for the elements that are not 0. Those of a sparse tensor cost nothing else.

        In SQL, `tensor_nonzero(x)`, where this expression comes first:

            SELECT tensor_nonzero(tensor([[0, 5], [7, 0]], ['pos', 'latent']))
            -- [{pos: 0, latent: 1, value: 5}, {pos: 1, latent: 0, value: 7}]
        """
        return self._plain("tensor_nonzero")

    def summary(self) -> pl.Expr:
        """The shape, the mean and the sample deviation of the elements, and the dtype.

        In SQL, `tensor_summary(x)`, where this expression comes first:

            SELECT tensor_summary([1, 3, 5])
            -- {shape: [3], element_mean: 3.0, element_std: 2.0, type: int64}
        """
        return self._plain("tensor_summary")

    def describe(self, dim: Constant = ...) -> pl.Expr:
        """Text with the names and the shape, and the minimum and maximum at each label or index of `dim`. By
        default that is the first labelled dimension; without one, the text has those of the whole tensor.

        In SQL, `tensor_describe(x [, dim])`, where this expression comes first:

            SELECT tensor_describe(tensor_label([[3, 9], [5, 4]], 1, ['u', 'v']))
            -- int64[2, {u, v}]
            u: min 3, max 5
            v: min 4, max 9
        """
        return self._plain("tensor_describe", dim)

    def equal(self, b: Data) -> pl.Expr:
        """Whether two tensors have the same dimensions, sizes and elements, matched by name and label. Their
        dtypes may differ. NaN equals NaN.

        In SQL, `tensor_equal(a, b)`, where this expression comes first:

            SELECT tensor_equal(tensor([[1, 2]], ['y', 'x']), tensor([[1.0], [2.0]], ['x', 'y']))
            -- true
        """
        return self._plain("tensor_equal", b)

    def allclose(self, b: Data, rtol: Constant = ..., atol: Constant = ...) -> pl.Expr:
        """Whether two tensors have the same dimensions and sizes, or `b` is a number, and every element has
        `|a - b| <= atol + rtol * |b|`. The defaults are NumPy's, 1e-5 and 1e-8, and NaN is close to
        nothing.

        In SQL, `tensor_allclose(a, b [, rtol [, atol]])`, where this expression comes first:

            SELECT tensor_allclose([1.0, 2.0], [1.0, 2.01], 0.01)
            -- true
        """
        return self._plain("tensor_allclose", b, rtol, atol)

    def swap(self, first: Constant, second: Constant) -> Chained:
        """Exchanges two dimensions. No element moves until the result leaves the query.

        In SQL, `tensor_swap(x, first, second)`, where this expression comes first:

            SELECT tensor_swap(tensor([[1, 2, 3], [4, 5, 6]], ['y', 'x']), 'x', 'y')
            -- int64[x=3, y=2] [[1, 4], [2, 5], [3, 6]]
        """
        return self._chain("tensor_swap", first, second)

    def permute(self, dims: Constant) -> Chained:
        """Puts all the dimensions in a new order. No element moves until the result leaves the query.

        In SQL, `tensor_permute(x, dims)`, where this expression comes first:

            SELECT tensor_permute(tensor([[[1, 2], [3, 4]]], ['h', 'w', 'c']), ['c', 'h', 'w'])
            -- int64[c=2, h=1, w=2] [[[1, 3]], [[2, 4]]]
        """
        return self._chain("tensor_permute", dims)

    def dyn_dim(self, k: Constant) -> Chained:
        """Exchanges dimensions 0 and `k`, in a tensor or in every tensor of a struct. A tensor whose rank is
        `k` or less is unchanged.

        In SQL, `dyn_dim(x, k)`, where this expression comes first:

            SELECT dyn_dim([[1, 2, 3], [4, 5, 6]], 1)
            -- int64[3, 2] [[1, 4], [2, 5], [3, 6]]
        """
        return self._chain("dyn_dim", k)

    def flatten(self, dims: Constant, name: Constant) -> Chained:
        """Merges neighbouring dimensions into one called `name`. Their labels and coordinates are dropped.

        In SQL, `tensor_flatten(x, dims, name)`, where this expression comes first:

            SELECT tensor_flatten(tensor([[1, 2, 3], [4, 5, 6]], ['lat', 'lon']), ['lat', 'lon'], 'ngrid')
            -- int64[ngrid=6] [1, 2, 3, 4, 5, 6]
        """
        return self._chain("tensor_flatten", dims, name)

    def unflatten(self, dim: Constant, sizes: Constant, names: Constant) -> Chained:
        """Splits a dimension into several with these sizes and names. One size may be -1, and follows from
        the rest.

        In SQL, `tensor_unflatten(x, dim, sizes, names)`, where this expression comes first:

            SELECT tensor_unflatten([1, 2, 3, 4, 5, 6], 0, [2, -1], ['lat', 'lon'])
            -- int64[lat=2, lon=3] [[1, 2, 3], [4, 5, 6]]
        """
        return self._chain("tensor_unflatten", dim, sizes, names)

    def squeeze(self, dims: Constant = ...) -> Chained:
        """Removes dimensions of size 1: `dims`, or by default all whose size is fixed at 1.

        In SQL, `tensor_squeeze(x [, dims])`, where this expression comes first:

            SELECT tensor_squeeze(tensor([[1, 2]], ['level', 'x']), 'level')
            -- int64[x=2] [1, 2]
        """
        return self._chain("tensor_squeeze", dims)

    def unsqueeze(self, name: Constant, position: Constant = ...) -> Chained:
        """Adds a dimension of size 1 at `position`, by default 0. A position of -1 puts it last.

        In SQL, `tensor_unsqueeze(x, name [, position])`, where this expression comes first:

            SELECT tensor_unsqueeze(tensor([1, 2], ['x']), 'level', -1)
            -- int64[x=2, level=1] [[1], [2]]
        """
        return self._chain("tensor_unsqueeze", name, position)

    def expand_like(self, other: Data, dims: Constant = ...) -> Chained:
        """Repeats `x` along those of `other`'s `dims` that it lacks, by default `lat`, `lon` and `ngrid`.
        Each goes after the nearest dimension that comes before it in `other` and that `x` has, or else
        first.

        In SQL, `tensor_expand_like(x, other [, dims])`, where this expression comes first:

            SELECT tensor_expand_like(tensor([7, 8], ['time']), tensor([[0, 0, 0]], ['time', 'ngrid']))
            -- int64[time=2, ngrid=3] [[7, 7, 7], [8, 8, 8]]
        """
        return self._chain("tensor_expand_like", other, dims)

    def rearrange(self, pattern: Constant, sizes: Constant = ...) -> Chained:
        """Reorders, splits and merges dimensions by an einops pattern, with `sizes` a struct such as `{h:
        2}`. Names on the left are matched to the tensor's, in any order; if it has none of them, they
        match by position. The result has the right side's names, and a merged group is named by its parts
        joined with `_`.

        In SQL, `tensor_rearrange(x, pattern [, sizes])`, where this expression comes first:

            SELECT tensor_rearrange([1, 2, 3, 4, 5, 6], '(h w) -> (w h)', {h: 2})
            -- int64[w_h=6] [1, 4, 2, 5, 3, 6]
        """
        return self._chain("tensor_rearrange", pattern, sizes)

    def concat(self, *others: Data, dim: Constant = ...) -> Chained:
        """Joins tensors along `dim`, by default the one that has labels, which is what `a || b` means. The
        other dimensions are matched by name. Labels must be distinct, and on all sides or none.
        Coordinates are joined if all sides have them and none would repeat. A literal NULL is skipped.

        In SQL, `tensor_concat(a, b, … [, dim])`, where this expression comes first:

            SELECT tensor_concat(tensor_label([3, 4], 0, ['u', 'v']), tensor_label([5], 0, ['t']))
            -- int64[{u, v, t}] [3, 4, 5]
        """
        return self._chain("tensor_concat", *others, *(value for value in [dim] if value is not ...))

    def stack(self, *others: Data, name: Constant = ..., position: Constant = ...) -> Chained:
        """Joins tensors along a new dimension `name` at `position`, by default 0. Dimensions are matched by
        name.

        In SQL, `tensor_stack(a, b, …, name [, position])`, where this expression comes first:

            SELECT tensor_stack(tensor([1, 2], ['x']), tensor([3, 4], ['x']), 'member', -1)
            -- int64[x=2, member=2] [[1, 3], [2, 4]]
        """
        return self._chain(
            "tensor_stack", *others, *(value for value in [name, position] if value is not ...)
        )

    def pad(self, lengths: Data, value: Data = ..., side: Constant = ...) -> Chained:
        """Pads or cuts to `lengths`: a list with one for each dimension, or a struct by name. A longer list
        first adds trailing dimensions. `side`, `'right'` or `'left'`, is the end that is padded or cut.

        In SQL, `tensor_pad(x, lengths [, value [, side]])`, where this expression comes first:

            SELECT tensor_pad(tensor([7, 8], ['pos']), {pos: 4}, -1, 'left')
            -- int64[pos=4] [-1, -1, 7, 8]
        """
        return self._chain("tensor_pad", lengths, value, side)

    def pad_mask(self, dim: Constant, length: Data, side: Constant = ...) -> Chained:
        """A mask along `dim` that is true where `tensor_pad`, to this length and on this side, has data.

        In SQL, `tensor_pad_mask(x, dim, length [, side])`, where this expression comes first:

            SELECT tensor_pad_mask(tensor([7, 8], ['pos']), 'pos', 3)
            -- bool[pos=3] [true, true, false]
        """
        return self._chain("tensor_pad_mask", dim, length, side)

    def select(self, dim: Constant, index: Data) -> Chained:
        """Takes one index or label of a dimension, and removes the dimension. The index may be a column. With
        a label, `dim` may be NULL for the dimension that has it, which is what `x['u']` means.

        In SQL, `tensor_select(x, dim, index)`, where this expression comes first:

            SELECT tensor_select(tensor([[1, 2, 3], [4, 5, 6]], ['y', 'x']), 'x', -1)
            -- int64[y=2] [3, 6]
        """
        return self._chain("tensor_select", dim, index)

    def take(self, dim: Constant, indices: Data) -> Chained:
        """Keeps the positions of a dimension that a list of indices, of labels or of booleans gives. Labels
        and coordinates follow, unless the list is a column. With labels, `dim` may be NULL, which is what
        `x[['u', 'v']]` means.

        In SQL, `tensor_take(x, dim, indices)`, where this expression comes first:

            SELECT tensor_take(tensor_label([3, 4, 5], 0, ['u', 'v', 'w']), 0, ['w', 'u'])
            -- int64[{w, u}] [5, 3]
        """
        return self._chain("tensor_take", dim, indices)

    def slice(self, dim: Constant, start: Data, stop: Data = ..., step: Data = ...) -> Chained:
        """A Python slice of a dimension. NULL is an open end. Labels and coordinates follow, unless a bound
        is a column.

        In SQL, `tensor_slice(x, dim, start [, stop [, step]])`, where this expression comes first:

            SELECT tensor_slice(tensor([1, 2, 3, 4, 5], ['pos']), 'pos', -2, NULL, -2)
            -- int64[pos=2] [4, 2]
        """
        return self._chain("tensor_slice", dim, start, stop, step)

    def gather(self, dim: Constant, indices: Data) -> Chained:
        """For each index, one element of `dim`. The indices' dimensions that `x` has are matched by name, and
        the rest take the place of `dim`. Without names, the indices have the rank of `x`, as in torch, or
        one less.

        In SQL, `tensor_gather(x, dim, indices)`, where this expression comes first:

            SELECT tensor_gather(tensor([[1, 2, 3], [4, 5, 6]], ['pos', 'vocab']), 'vocab', tensor([2, 0],
                ['pos']))
            -- int64[pos=2] [3, 4]
        """
        return self._chain("tensor_gather", dim, indices)

    def unstack(self, dim: Constant) -> Chained:
        """The list of a tensor's slices along a dimension, for `unnest`.

        In SQL, `tensor_unstack(x, dim)`, where this expression comes first:

            SELECT tensor_unstack(tensor([[1, 2, 3], [4, 5, 6]], ['y', 'x']), 'y')
            -- [int64[x=3] [1, 2, 3], int64[x=3] [4, 5, 6]]
        """
        return self._chain("tensor_unstack", dim)

    def coord(self, dim: Constant) -> Chained:
        """The coordinates of `dim`, which must be numbers, as a tensor along it.

        In SQL, `tensor_coord(x, dim)`, where this expression comes first:

            SELECT tensor_coord(tensor_label(tensor([7, 8], ['lat']), 'lat', [60, 30]), 'lat')
            -- int64[lat=(60, 30)] [60, 30]
        """
        return self._chain("tensor_coord", dim)

    def sel(self, dim: Constant, values: Data, method: Constant = ...) -> Chained:
        """Picks by coordinate or label. One value removes `dim`, and a list keeps it. Either may be a column.
        A named tensor of values is matched as the indices of `tensor_gather` are, which gives points such
        as stations. A value that is absent is an error; with the method `'nearest'`, only one that is more
        than a step outside the range.

        In SQL, `tensor_sel(x, dim, values [, method])`, where this expression comes first:

            SELECT tensor_sel(tensor_label(tensor([7, 8], ['level']), 'level', [500, 850]), 'level', 850)
            -- 8
        """
        return self._chain("tensor_sel", dim, values, method)

    def between(self, dim: Constant, low: Constant, high: Constant) -> Chained:
        """Keeps the coordinates from `low` to `high`, both included, in their stored order. NULL is an open
        end, and a date as text covers its whole period.

        In SQL, `tensor_between(x, dim, low, high)`, where this expression comes first:

            SELECT tensor_between(tensor_label(tensor([7, 8, 9], ['lat']), 'lat', [60, 30, 0]), 'lat', 20, 70)
            -- int64[lat=(60, 30)] [7, 8]
        """
        return self._chain("tensor_between", dim, low, high)

    def interp(self, dim: Constant, values: Data) -> Chained:
        """Interpolates linearly at `values`, which are given as for `tensor_sel`. Outside the range it is
        NaN.

        In SQL, `tensor_interp(x, dim, values)`, where this expression comes first:

            SELECT tensor_interp(tensor_label(tensor([7, 9], ['level']), 'level', [500, 700]), 'level', 650)
            -- 8.5
        """
        return self._chain("tensor_interp", dim, values)

    def add(self, b: Data) -> Chained:
        """`a + b`, with dimensions and labels matched by name. An integer that overflows is an error.

        In SQL, `tensor_add(a, b)`, where this expression comes first:

            SELECT tensor_add(tensor([[1, 2], [3, 4]], ['y', 'x']), tensor([10, 20], ['y']))
            -- int64[y=2, x=2] [[11, 12], [23, 24]]
        """
        return self._chain("tensor_add", b)

    def sub(self, b: Data) -> Chained:
        """`a - b`.

        In SQL, `tensor_sub(a, b)`, where this expression comes first:

            SELECT tensor_sub(tensor([5, 7], ['x']), 2)
            -- int64[x=2] [3, 5]
        """
        return self._chain("tensor_sub", b)

    def mul(self, b: Data) -> Chained:
        """`a * b`.

        In SQL, `tensor_mul(a, b)`, where this expression comes first:

            SELECT tensor_mul(tensor([1, 2], ['y']), tensor([3, 4], ['x']))
            -- int64[y=2, x=2] [[3, 4], [6, 8]]
        """
        return self._chain("tensor_mul", b)

    def div(self, b: Data) -> Chained:
        """`a / b`, always in floats. Dividing by 0 gives an infinity or NaN.

        In SQL, `tensor_div(a, b)`, where this expression comes first:

            SELECT tensor_div(tensor([1, 3], ['x']), 2)
            -- float64[x=2] [0.5, 1.5]
        """
        return self._chain("tensor_div", b)

    def neg(self) -> Chained:
        """`-x`.

        In SQL, `tensor_neg(x)`, where this expression comes first:

            SELECT tensor_neg([1, -2])
            -- int64[2] [-1, 2]
        """
        return self._chain("tensor_neg")

    def pow(self, b: Data) -> Chained:
        """`a` to the power `b`. Between integers, a negative exponent is an error.

        In SQL, `tensor_pow(a, b)`, where this expression comes first:

            SELECT tensor_pow([2, 3], 3)
            -- int64[2] [8, 27]
        """
        return self._chain("tensor_pow", b)

    def minimum(self, b: Data) -> Chained:
        """The lesser of two elements, or NaN if either is.

        In SQL, `tensor_minimum(a, b)`, where this expression comes first:

            SELECT tensor_minimum([1, 5], [3, 4])
            -- int64[2] [1, 4]
        """
        return self._chain("tensor_minimum", b)

    def maximum(self, b: Data) -> Chained:
        """The greater of two elements, or NaN if either is.

        In SQL, `tensor_maximum(a, b)`, where this expression comes first:

            SELECT tensor_maximum([1, 5], [3, 4])
            -- int64[2] [3, 5]
        """
        return self._chain("tensor_maximum", b)

    def abs(self) -> Chained:
        """The absolute value.

        In SQL, `tensor_abs(x)`, where this expression comes first:

            SELECT tensor_abs([-1, 2])
            -- int64[2] [1, 2]
        """
        return self._chain("tensor_abs")

    def exp(self) -> Chained:
        """The exponential.

        In SQL, `tensor_exp(x)`, where this expression comes first:

            SELECT tensor_exp([0, -1000])
            -- float64[2] [1.0, 0.0]
        """
        return self._chain("tensor_exp")

    def log(self) -> Chained:
        """The natural logarithm.

        In SQL, `tensor_log(x)`, where this expression comes first:

            SELECT tensor_log([1, 0])
            -- float64[2] [0.0, -inf]
        """
        return self._chain("tensor_log")

    def sqrt(self) -> Chained:
        """The square root.

        In SQL, `tensor_sqrt(x)`, where this expression comes first:

            SELECT tensor_sqrt([4, 9])
            -- float64[2] [2.0, 3.0]
        """
        return self._chain("tensor_sqrt")

    def relu(self) -> Chained:
        """The element, or 0 in place of a negative one.

        In SQL, `tensor_relu(x)`, where this expression comes first:

            SELECT tensor_relu([-1, 2])
            -- int64[2] [0, 2]
        """
        return self._chain("tensor_relu")

    def sigmoid(self) -> Chained:
        """`1 / (1 + exp(-x))`.

        In SQL, `tensor_sigmoid(x)`, where this expression comes first:

            SELECT tensor_sigmoid([0, 100])
            -- float64[2] [0.5, 1.0]
        """
        return self._chain("tensor_sigmoid")

    def tanh(self) -> Chained:
        """The hyperbolic tangent.

        In SQL, `tensor_tanh(x)`, where this expression comes first:

            SELECT tensor_tanh([0, -100])
            -- float64[2] [0.0, -1.0]
        """
        return self._chain("tensor_tanh")

    def clip(self, low: Data, high: Data = ...) -> Chained:
        """The element, raised to `low` and then lowered to `high`. A literal NULL is an open bound.

        In SQL, `tensor_clip(x, low [, high])`, where this expression comes first:

            SELECT tensor_clip([-5, 3, 9], 0, 6)
            -- int64[3] [0, 3, 6]
        """
        return self._chain("tensor_clip", low, high)

    def fill_nan(self, value: Data) -> Chained:
        """`value` in place of each NaN. The dtype stays.

        In SQL, `tensor_fill_nan(x, value)`, where this expression comes first:

            SELECT tensor_fill_nan(tensor_sqrt([4, -4]), 0)
            -- float64[2] [2.0, 0.0]
        """
        return self._chain("tensor_fill_nan", value)

    def sin(self) -> Chained:
        """The sine of an angle in radians.

        In SQL, `tensor_sin(x)`, where this expression comes first:

            SELECT tensor_sin([0, 1.5707963267948966])
            -- float64[2] [0.0, 1.0]
        """
        return self._chain("tensor_sin")

    def cos(self) -> Chained:
        """The cosine of an angle in radians.

        In SQL, `tensor_cos(x)`, where this expression comes first:

            SELECT tensor_cos([0, 3.141592653589793])
            -- float64[2] [1.0, -1.0]
        """
        return self._chain("tensor_cos")

    def tan(self) -> Chained:
        """The tangent of an angle in radians.

        In SQL, `tensor_tan(x)`, where this expression comes first:

            SELECT tensor_tan([0, 1e-20])
            -- float64[2] [0.0, 1e-20]
        """
        return self._chain("tensor_tan")

    def asin(self) -> Chained:
        """The angle in radians that has this sine.

        In SQL, `tensor_asin(x)`, where this expression comes first:

            SELECT tensor_asin([0, 1])
            -- float64[2] [0.0, 1.5707963267948966]
        """
        return self._chain("tensor_asin")

    def acos(self) -> Chained:
        """The angle in radians that has this cosine.

        In SQL, `tensor_acos(x)`, where this expression comes first:

            SELECT tensor_acos([1, -1])
            -- float64[2] [0.0, 3.141592653589793]
        """
        return self._chain("tensor_acos")

    def atan(self) -> Chained:
        """The angle in radians that has this tangent.

        In SQL, `tensor_atan(x)`, where this expression comes first:

            SELECT tensor_atan([0.0, 1e100])
            -- float64[2] [0.0, 1.5707963267948966]
        """
        return self._chain("tensor_atan")

    def atan2(self, x: Data) -> Chained:
        """The angle in radians of the point (`x`, `y`), from minus to plus pi.

        In SQL, `tensor_atan2(y, x)`, where this expression comes first:

            SELECT tensor_atan2([0, 1], [-1, 0])
            -- float64[2] [3.141592653589793, 1.5707963267948966]
        """
        return self._chain("tensor_atan2", x)

    def radians(self) -> Chained:
        """An angle in degrees, as radians.

        In SQL, `tensor_radians(x)`, where this expression comes first:

            SELECT tensor_radians([0, 180])
            -- float64[2] [0.0, 3.141592653589793]
        """
        return self._chain("tensor_radians")

    def degrees(self) -> Chained:
        """An angle in radians, as degrees.

        In SQL, `tensor_degrees(x)`, where this expression comes first:

            SELECT tensor_degrees([0, 3.141592653589793])
            -- float64[2] [0.0, 180.0]
        """
        return self._chain("tensor_degrees")

    def log1p(self) -> Chained:
        """`log(1 + x)`, with all its digits near 0.

        In SQL, `tensor_log1p(x)`, where this expression comes first:

            SELECT tensor_log1p([1e-20, -1])
            -- float64[2] [1e-20, -inf]
        """
        return self._chain("tensor_log1p")

    def expm1(self) -> Chained:
        """`exp(x) - 1`, with all its digits near 0.

        In SQL, `tensor_expm1(x)`, where this expression comes first:

            SELECT tensor_expm1([1e-20, -1000])
            -- float64[2] [1e-20, -1.0]
        """
        return self._chain("tensor_expm1")

    def gelu(self) -> Chained:
        """The element times the normal distribution's share below it. This is the exact form, with `erf`.

        In SQL, `tensor_gelu(x)`, where this expression comes first:

            SELECT tensor_gelu([0, 10])
            -- float64[2] [0.0, 10.0]
        """
        return self._chain("tensor_gelu")

    def silu(self) -> Chained:
        """The element times its sigmoid.

        In SQL, `tensor_silu(x)`, where this expression comes first:

            SELECT tensor_silu([0, 100])
            -- float64[2] [0.0, 100.0]
        """
        return self._chain("tensor_silu")

    def floor(self) -> Chained:
        """The greatest whole number that is not above the element. The dtype stays.

        In SQL, `tensor_floor(x)`, where this expression comes first:

            SELECT tensor_floor([1.5, -1.5])
            -- float64[2] [1.0, -2.0]
        """
        return self._chain("tensor_floor")

    def ceil(self) -> Chained:
        """The least whole number that is not below the element. The dtype stays.

        In SQL, `tensor_ceil(x)`, where this expression comes first:

            SELECT tensor_ceil([1.5, -1.5])
            -- float64[2] [2.0, -1.0]
        """
        return self._chain("tensor_ceil")

    def round(self, decimals: Constant = ...) -> Chained:
        """Rounds to `decimals` places, by default none, and a half to the even side. The dtype stays.

        In SQL, `tensor_round(x [, decimals])`, where this expression comes first:

            SELECT tensor_round([0.5, 1.5, 2.6])
            -- float64[3] [0.0, 2.0, 3.0]
        """
        return self._chain("tensor_round", decimals)

    def sign(self) -> Chained:
        """-1, 0 or 1, or NaN for NaN. The dtype stays.

        In SQL, `tensor_sign(x)`, where this expression comes first:

            SELECT tensor_sign([-7, 0, 2])
            -- int64[3] [-1, 0, 1]
        """
        return self._chain("tensor_sign")

    def mod(self, b: Data) -> Chained:
        """The remainder of `a / b`, with the sign of `b`. Between integers, a `b` of 0 is an error.

        In SQL, `tensor_mod(a, b)`, where this expression comes first:

            SELECT tensor_mod([-70, 370], 360)
            -- int64[2] [290, 10]
        """
        return self._chain("tensor_mod", b)

    def eq(self, b: Data) -> Chained:
        """Whether elements are equal. SQL's `=` compares whole tensors instead.

        In SQL, `tensor_eq(a, b)`, where this expression comes first:

            SELECT tensor_eq([1, 2, 3], 2)
            -- bool[3] [false, true, false]
        """
        return self._chain("tensor_eq", b)

    def ne(self, b: Data) -> Chained:
        """Whether elements differ. NaN differs from everything.

        In SQL, `tensor_ne(a, b)`, where this expression comes first:

            SELECT tensor_ne([1, 2, 3], 2)
            -- bool[3] [true, false, true]
        """
        return self._chain("tensor_ne", b)

    def lt(self, b: Data) -> Chained:
        """`a < b`.

        In SQL, `tensor_lt(a, b)`, where this expression comes first:

            SELECT tensor_lt([1, 2, 3], 2)
            -- bool[3] [true, false, false]
        """
        return self._chain("tensor_lt", b)

    def le(self, b: Data) -> Chained:
        """`a <= b`.

        In SQL, `tensor_le(a, b)`, where this expression comes first:

            SELECT tensor_le([1, 2, 3], 2)
            -- bool[3] [true, true, false]
        """
        return self._chain("tensor_le", b)

    def gt(self, b: Data) -> Chained:
        """`a > b`.

        In SQL, `tensor_gt(a, b)`, where this expression comes first:

            SELECT tensor_gt([1, 2, 3], 2)
            -- bool[3] [false, false, true]
        """
        return self._chain("tensor_gt", b)

    def ge(self, b: Data) -> Chained:
        """`a >= b`.

        In SQL, `tensor_ge(a, b)`, where this expression comes first:

            SELECT tensor_ge([1, 2, 3], 2)
            -- bool[3] [false, true, true]
        """
        return self._chain("tensor_ge", b)

    def and_(self, b: Data) -> Chained:
        """`a AND b`, of booleans.

        In SQL, `tensor_and(a, b)`, where this expression comes first:

            SELECT tensor_and([true, true], [true, false])
            -- bool[2] [true, false]
        """
        return self._chain("tensor_and", b)

    def or_(self, b: Data) -> Chained:
        """`a OR b`, of booleans.

        In SQL, `tensor_or(a, b)`, where this expression comes first:

            SELECT tensor_or([true, false], [false, false])
            -- bool[2] [true, false]
        """
        return self._chain("tensor_or", b)

    def not_(self) -> Chained:
        """`NOT x`, of booleans.

        In SQL, `tensor_not(x)`, where this expression comes first:

            SELECT tensor_not([true, false])
            -- bool[2] [false, true]
        """
        return self._chain("tensor_not")

    def where(self, a: Data, b: Data) -> Chained:
        """`a` where `mask` is true or an integer other than 0, and else `b`. The mask's dimensions come first
        in the result.

        In SQL, `tensor_where(mask, a, b)`, where this expression comes first:

            SELECT tensor_where([true, false], [1, 2], 0)
            -- int64[2] [1, 0]
        """
        return self._chain("tensor_where", a, b)

    def isnan(self) -> Chained:
        """Whether an element is NaN.

        In SQL, `tensor_isnan(x)`, where this expression comes first:

            SELECT tensor_isnan(tensor_sqrt([4, -4]))
            -- bool[2] [false, true]
        """
        return self._chain("tensor_isnan")

    def isfinite(self) -> Chained:
        """Whether an element is neither NaN nor an infinity.

        In SQL, `tensor_isfinite(x)`, where this expression comes first:

            SELECT tensor_isfinite(tensor_log([1, 0, -1]))
            -- bool[3] [true, false, false]
        """
        return self._chain("tensor_isfinite")

    def isin(self, values: Data) -> Chained:
        """Whether an element is among `values`: a number, a list or a tensor of any shape. NaN never is.

        In SQL, `tensor_isin(x, values)`, where this expression comes first:

            SELECT tensor_isin([1, 2, 3], [3, 1, 7])
            -- bool[3] [true, false, true]
        """
        return self._chain("tensor_isin", values)

    def sum(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """Sums over `dims`, by default all, and removes them. Only elements where `mask` is true, or not 0,
        count.

        In SQL, `tensor_sum(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_sum(tensor([[1, 2, 6], [4, 8, 9]], ['y', 'x']), 'x')
            -- int64[y=2] [9, 21]
        """
        return self._chain("tensor_sum", dims, mask)

    def mean(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """The mean. Over no elements it is NaN.

        In SQL, `tensor_mean(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_mean(tensor([[1, 2, 6], [4, 8, 9]], ['y', 'x']), 'x')
            -- float64[y=2] [3.0, 7.0]
        """
        return self._chain("tensor_mean", dims, mask)

    def min(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """The least element, or NaN if any is. Over no elements it is an error.

        In SQL, `tensor_min(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_min(tensor([[1, 2, 6], [4, 8, 9]], ['y', 'x']), 'x')
            -- int64[y=2] [1, 4]
        """
        return self._chain("tensor_min", dims, mask)

    def max(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """The greatest element, or NaN if any is. Over no elements it is an error.

        In SQL, `tensor_max(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_max(tensor([[1, 2, 6], [4, 8, 9]], ['y', 'x']), 'x')
            -- int64[y=2] [6, 9]
        """
        return self._chain("tensor_max", dims, mask)

    def std(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """The sample standard deviation, as in SQL and torch. Over fewer than two elements it is NaN.

        In SQL, `tensor_std(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_std([2, 4, 6])
            -- 2.0
        """
        return self._chain("tensor_std", dims, mask)

    def var(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """The sample variance.

        In SQL, `tensor_var(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_var(tensor([[1, 2, 6], [4, 8, 9]], ['y', 'x']), 'x')
            -- float64[y=2] [7.0, 7.0]
        """
        return self._chain("tensor_var", dims, mask)

    def std_pop(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """The standard deviation of a population, which divides by n, as NumPy's and xarray's `std` do.

        In SQL, `tensor_std_pop(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_std_pop([1, 5])
            -- 2.0
        """
        return self._chain("tensor_std_pop", dims, mask)

    def var_pop(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """The variance of a population.

        In SQL, `tensor_var_pop(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_var_pop([1, 5])
            -- 4.0
        """
        return self._chain("tensor_var_pop", dims, mask)

    def nansum(self, dims: Constant = ...) -> Chained:
        """The sum of the elements that are not NaN. Of none it is 0.

        In SQL, `tensor_nansum(x [, dims])`, where this expression comes first:

            SELECT tensor_nansum(tensor_sqrt([4, -1, 16]))
            -- 6.0
        """
        return self._chain("tensor_nansum", dims)

    def nanmean(self, dims: Constant = ..., weights: Data = ...) -> Chained:
        """The mean of the elements that are not NaN. Of none it is NaN. With `weights`, it is xarray's
        `weighted().mean()`.

        In SQL, `tensor_nanmean(x [, dims [, weights]])`, where this expression comes first:

            SELECT tensor_nanmean(tensor_sqrt([4, -1, 16]))
            -- 3.0
        """
        return self._chain("tensor_nanmean", dims, weights)

    def nanmin(self, dims: Constant = ...) -> Chained:
        """The least element that is not NaN. Of none it is NaN.

        In SQL, `tensor_nanmin(x [, dims])`, where this expression comes first:

            SELECT tensor_nanmin(tensor_sqrt([4, -1, 16]))
            -- 2.0
        """
        return self._chain("tensor_nanmin", dims)

    def nanmax(self, dims: Constant = ...) -> Chained:
        """The greatest element that is not NaN. Of none it is NaN.

        In SQL, `tensor_nanmax(x [, dims])`, where this expression comes first:

            SELECT tensor_nanmax(tensor_sqrt([4, -1, 16]))
            -- 4.0
        """
        return self._chain("tensor_nanmax", dims)

    def nanstd(self, dims: Constant = ...) -> Chained:
        """The sample standard deviation of the elements that are not NaN.

        In SQL, `tensor_nanstd(x [, dims])`, where this expression comes first:

            SELECT tensor_nanstd(tensor_sqrt([4, -1, 16, 36]))
            -- 2.0
        """
        return self._chain("tensor_nanstd", dims)

    def weighted_mean(self, dims: Constant, weights: Data, mask: Data = ...) -> Chained:
        """The sum of `weights * x` over that of the weights, which stretch to `x` by name. It is NaN if an
        element is.

        In SQL, `tensor_weighted_mean(x, dims, weights [, mask])`, where this expression comes first:

            SELECT tensor_weighted_mean(tensor([2, 6], ['lat']), 'lat', tensor([3, 1], ['lat']))
            -- 3.0
        """
        return self._chain("tensor_weighted_mean", dims, weights, mask)

    def norm(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """The square root of the sum of squares.

        In SQL, `tensor_norm(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_norm([3, -4])
            -- 5.0
        """
        return self._chain("tensor_norm", dims, mask)

    def count_nonzero(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """How many elements are not 0 or false.

        In SQL, `tensor_count_nonzero(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_count_nonzero([3, 0, -4])
            -- 2
        """
        return self._chain("tensor_count_nonzero", dims, mask)

    def logsumexp(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """The logarithm of the sum of exponentials, without overflow.

        In SQL, `tensor_logsumexp(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_logsumexp([1000, 0])
            -- 1000.0
        """
        return self._chain("tensor_logsumexp", dims, mask)

    def any(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """Whether any element is not 0 or false.

        In SQL, `tensor_any(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_any([0, 2])
            -- true
        """
        return self._chain("tensor_any", dims, mask)

    def all(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """Whether no element is 0 or false.

        In SQL, `tensor_all(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_all([0, 2])
            -- false
        """
        return self._chain("tensor_all", dims, mask)

    def argmax(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """The index of the first NaN, or else of the first greatest element. Over several dimensions it is a
        flat index, row-major in the tensor's own order.

        In SQL, `tensor_argmax(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_argmax(tensor([[1, 2, 6], [4, 8, 9]], ['y', 'x']), 'x')
            -- int64[y=2] [2, 2]
        """
        return self._chain("tensor_argmax", dims, mask)

    def argmin(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """As `tensor_argmax`, of the least element.

        In SQL, `tensor_argmin(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_argmin([[5, 2], [2, 7]])
            -- 1
        """
        return self._chain("tensor_argmin", dims, mask)

    def softmax(self, dim: Constant) -> Chained:
        """Exponentials that sum to 1 along `dim`. A logit of minus infinity gets 0. A run that has NaN or
        plus infinity, or nothing finite, is all NaN.

        In SQL, `tensor_softmax(x, dim)`, where this expression comes first:

            SELECT tensor_softmax(tensor([1000, 1000, 0], ['vocab']), 'vocab')
            -- float64[vocab=3] [0.5, 0.5, 0.0]
        """
        return self._chain("tensor_softmax", dim)

    def log_softmax(self, dim: Constant) -> Chained:
        """The logarithm of the softmax, without its underflow.

        In SQL, `tensor_log_softmax(x, dim)`, where this expression comes first:

            SELECT tensor_log_softmax(tensor([1000, 0], ['vocab']), 'vocab')
            -- float64[vocab=2] [0.0, -1000.0]
        """
        return self._chain("tensor_log_softmax", dim)

    def cumsum(self, dim: Constant) -> Chained:
        """The running sums along `dim`.

        In SQL, `tensor_cumsum(x, dim)`, where this expression comes first:

            SELECT tensor_cumsum(tensor([1, 2, 3], ['pos']), 'pos')
            -- int64[pos=3] [1, 3, 6]
        """
        return self._chain("tensor_cumsum", dim)

    def normalize(self, dim: Constant) -> Chained:
        """Divides by the norm along `dim`. A run of zeros becomes NaN.

        In SQL, `tensor_normalize(x, dim)`, where this expression comes first:

            SELECT tensor_normalize(tensor([3, 4], ['d']), 'd')
            -- float64[d=2] [0.6, 0.8]
        """
        return self._chain("tensor_normalize", dim)

    def cross_entropy(self, dim: Constant, targets: Data, ignore: Data = ...) -> Chained:
        """Minus the log-softmax at each target. The targets are matched as the indices of `tensor_gather`
        are. One that equals `ignore` gives 0, and any other negative one is an error.

        In SQL, `tensor_cross_entropy(x, dim, targets [, ignore])`, where this expression comes first:

            SELECT tensor_cross_entropy(tensor([[1000, 0], [1, 2]], ['pos', 'vocab']), 'vocab', tensor([1,
                -100], ['pos']), -100)
            -- float64[pos=2] [1000.0, 0.0]
        """
        return self._chain("tensor_cross_entropy", dim, targets, ignore)

    def top_k(self, dim: Constant, k: Constant) -> Chained:
        """The `k` largest elements along `dim`, as `{values, indices}`: NaN first, then the largest, and ties
        by lowest index. A dimension named `top` takes the place of `dim`.

        In SQL, `tensor_top_k(x, dim, k)`, where this expression comes first:

            SELECT tensor_top_k(tensor([3, 9, 1, 9], ['latent']), 'latent', 3)['indices']
            -- int64[top=3] [1, 3, 0]
        """
        return self._chain("tensor_top_k", dim, k)

    def dot(self, b: Data, dims: Constant = ...) -> Chained:
        """Multiplies and sums over `dims`, by default all that both have. Other shared dimensions are
        matched, as in a batched product. Without names or `dims`, it is NumPy's `matmul`.

        In SQL, `tensor_dot(a, b [, dims])`, where this expression comes first:

            SELECT tensor_dot(tensor([1, 2], ['d']), tensor([[1, 0, 3], [0, 1, 4]], ['d', 'out']))
            -- int64[out=3] [1, 2, 11]
        """
        return self._chain("tensor_dot", b, dims)

    def cosine(self, b: Data, dims: Constant = ...) -> Chained:
        """The cosine similarity over the dimensions that `tensor_dot` would sum. With a vector of zeros it is
        NaN.

        In SQL, `tensor_cosine(a, b [, dims])`, where this expression comes first:

            SELECT tensor_cosine(tensor([3, 4], ['d']), tensor([[0, 2], [5, 0]], ['key', 'd']))
            -- float64[key=2] [0.8, 0.6]
        """
        return self._chain("tensor_cosine", b, dims)

    def sort(self, dim: Constant) -> Chained:
        """Sorts along `dim`, ascending, with NaN last. Equal elements keep their order. Labels and
        coordinates are dropped.

        In SQL, `tensor_sort(x, dim)`, where this expression comes first:

            SELECT tensor_sort(tensor([3, 1, 2], ['member']), 'member')
            -- int64[member=3] [1, 2, 3]
        """
        return self._chain("tensor_sort", dim)

    def argsort(self, dim: Constant) -> Chained:
        """The indices that would sort it so.

        In SQL, `tensor_argsort(x, dim)`, where this expression comes first:

            SELECT tensor_argsort(tensor([3, 1, 2], ['member']), 'member')
            -- int64[member=3] [1, 2, 0]
        """
        return self._chain("tensor_argsort", dim)

    def quantile(self, dims: Constant, q: Constant) -> Chained:
        """The quantile `q`, from 0 to 1, over `dims`: linear between the two nearest elements, and NaN if any
        is, or if there are none. A list for `q` adds a last dimension `quantile`.

        In SQL, `tensor_quantile(x, dims, q)`, where this expression comes first:

            SELECT tensor_quantile(tensor([1, 2, 5], ['member']), 'member', [0.25, 1])
            -- float64[quantile=(0.25, 1.0)] [1.5, 5.0]
        """
        return self._chain("tensor_quantile", dims, q)

    def median(self, dims: Constant = ...) -> Chained:
        """The quantile 0.5 over `dims`, by default all.

        In SQL, `tensor_median(x [, dims])`, where this expression comes first:

            SELECT tensor_median([1, 2, 4, 9])
            -- 3.0
        """
        return self._chain("tensor_median", dims)

    def flip(self, dim: Constant) -> Chained:
        """Reverses `dim`. Its labels or coordinates are dropped, so that no later alignment turns it back.

        In SQL, `tensor_flip(x, dim)`, where this expression comes first:

            SELECT tensor_flip(tensor([1, 2, 3], ['x']), 'x')
            -- int64[x=3] [3, 2, 1]
        """
        return self._chain("tensor_flip", dim)

    def diff(self, dim: Constant) -> Chained:
        """Each element less the one before it along `dim`, with its own label or coordinate. For booleans,
        whether they differ.

        In SQL, `tensor_diff(x, dim)`, where this expression comes first:

            SELECT tensor_diff(tensor([1, 4, 9], ['step']), 'step')
            -- int64[step=2] [3, 5]
        """
        return self._chain("tensor_diff", dim)

    def roll(self, dim: Constant, n: Data) -> Chained:
        """Moves the elements `n` positions on along `dim`, and those that leave come in at the other end.
        Labels and coordinates stay in place.

        In SQL, `tensor_roll(x, dim, n)`, where this expression comes first:

            SELECT tensor_roll(tensor([1, 2, 3], ['lon']), 'lon', 1)
            -- int64[lon=3] [3, 1, 2]
        """
        return self._chain("tensor_roll", dim, n)

    def shift(self, dim: Constant, n: Data, fill: Data = ...) -> Chained:
        """The same, but `fill` comes in: by default NaN for floats, and else the column's `pad_value` or 0.

        In SQL, `tensor_shift(x, dim, n [, fill])`, where this expression comes first:

            SELECT tensor_shift(tensor([1.0, 2.0, 3.0], ['step']), 'step', -1)
            -- float64[step=3] [2.0, 3.0, NaN]
        """
        return self._chain("tensor_shift", dim, n, fill)

    def coarsen(self, sizes: Constant, how: Constant = ...) -> Chained:
        """Makes one element of each block. `sizes` is a struct such as `{lat: 2, lon: 2}`, and must divide.
        `how` is `'mean'`, the default, `'sum'`, `'min'` or `'max'`, or `'nanmean'` and so on, which skip
        NaN. A block's coordinate is the mean of its own.

        In SQL, `tensor_coarsen(x, sizes [, how])`, where this expression comes first:

            SELECT tensor_coarsen(tensor([1, 3, 5, 9], ['lon']), {lon: 2})
            -- float64[lon=2] [2.0, 7.0]
        """
        return self._chain("tensor_coarsen", sizes, how)

    def rolling(self, dim: Constant, n: Constant, how: Constant = ...) -> Chained:
        """The mean, or another `how`, of the `n` elements along `dim` that end at each. It is NaN until there
        are `n`.

        In SQL, `tensor_rolling(x, dim, n [, how])`, where this expression comes first:

            SELECT tensor_rolling(tensor([1, 3, 5, 9], ['step']), 'step', 2)
            -- float64[step=4] [NaN, 2.0, 4.0, 7.0]
        """
        return self._chain("tensor_rolling", dim, n, how)

    def diagonal(self, first: Constant, second: Constant, name: Constant) -> Chained:
        """The elements that have the same position, label or coordinate on two dimensions, along a last one
        `name`.

        In SQL, `tensor_diagonal(x, first, second, name)`, where this expression comes first:

            SELECT tensor_diagonal(tensor([[1, 2], [3, 4]], ['query', 'key']), 'query', 'key', 'pos')
            -- int64[pos=2] [1, 4]
        """
        return self._chain("tensor_diagonal", first, second, name)

    def sum_agg(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """Sums element by element over rows, and over `dims` too, whose sizes may differ by row; `[]` is none
        of them. Only elements where `mask` is true, or not 0, count. Null rows are skipped.

        In SQL, `tensor_sum_agg(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_sum_agg(x) FROM (VALUES ([1, 2]), ([10, 20])) t(x)
            -- int64[2] [11, 22]
        """
        return self._chain("tensor_sum_agg", dims, mask)

    def mean_agg(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """Averages element by element over rows, and over `dims` too, with every element weighing the same.
        Null rows are skipped.

        In SQL, `tensor_mean_agg(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_mean_agg(x, 0) FROM (VALUES ([1, 2, 3]), ([10])) t(x)
            -- 4.0
        """
        return self._chain("tensor_mean_agg", dims, mask)

    def min_agg(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """The least, element by element over rows and over `dims` too, or NaN if any is. Null rows are
        skipped.

        In SQL, `tensor_min_agg(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_min_agg(x) FROM (VALUES ([1, 20]), ([10, 2])) t(x)
            -- int64[2] [1, 2]
        """
        return self._chain("tensor_min_agg", dims, mask)

    def max_agg(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """The greatest, element by element over rows and over `dims` too, or NaN if any is. Null rows are
        skipped.

        In SQL, `tensor_max_agg(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_max_agg(x) FROM (VALUES ([1, 20]), ([10, 2])) t(x)
            -- int64[2] [10, 20]
        """
        return self._chain("tensor_max_agg", dims, mask)

    def std_agg(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """The sample standard deviation, element by element over rows and over `dims` too. Null rows are
        skipped.

        In SQL, `tensor_std_agg(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_std_agg(x, 0) FROM (VALUES ([2, 4]), ([6])) t(x)
            -- 2.0
        """
        return self._chain("tensor_std_agg", dims, mask)

    def var_agg(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """The sample variance, element by element over rows and over `dims` too. Null rows are skipped.

        In SQL, `tensor_var_agg(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_var_agg(x) FROM (VALUES ([1, 5]), ([3, 5])) t(x)
            -- float64[2] [2.0, 0.0]
        """
        return self._chain("tensor_var_agg", dims, mask)

    def std_pop_agg(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """As `tensor_std_agg`, of a population.

        In SQL, `tensor_std_pop_agg(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_std_pop_agg(x) FROM (VALUES ([1, 5]), ([5, 5])) t(x)
            -- float64[2] [2.0, 0.0]
        """
        return self._chain("tensor_std_pop_agg", dims, mask)

    def var_pop_agg(self, dims: Constant = ..., mask: Data = ...) -> Chained:
        """As `tensor_var_agg`, of a population.

        In SQL, `tensor_var_pop_agg(x [, dims [, mask]])`, where this expression comes first:

            SELECT tensor_var_pop_agg(x) FROM (VALUES ([1, 5]), ([5, 5])) t(x)
            -- float64[2] [4.0, 0.0]
        """
        return self._chain("tensor_var_pop_agg", dims, mask)

    def nansum_agg(self, dims: Constant = ...) -> Chained:
        """As `tensor_sum_agg`, of the elements that are not NaN. Of none it is 0.

        In SQL, `tensor_nansum_agg(x [, dims])`, where this expression comes first:

            SELECT tensor_nansum_agg(tensor_sqrt(x)) FROM (VALUES ([4, -1]), ([16, 9])) t(x)
            -- float64[2] [6.0, 3.0]
        """
        return self._chain("tensor_nansum_agg", dims)

    def nanmean_agg(self, dims: Constant = ..., weights: Data = ...) -> Chained:
        """As `tensor_mean_agg`, of the elements that are not NaN, and perhaps with `weights`. Of none it is
        NaN.

        In SQL, `tensor_nanmean_agg(x [, dims [, weights]])`, where this expression comes first:

            SELECT tensor_nanmean_agg(tensor_sqrt(x)) FROM (VALUES ([4, -1]), ([16, 9])) t(x)
            -- float64[2] [3.0, 3.0]
        """
        return self._chain("tensor_nanmean_agg", dims, weights)

    def nanmin_agg(self, dims: Constant = ...) -> Chained:
        """As `tensor_min_agg`, of the elements that are not NaN. Of none it is NaN.

        In SQL, `tensor_nanmin_agg(x [, dims])`, where this expression comes first:

            SELECT tensor_nanmin_agg(tensor_sqrt(x)) FROM (VALUES ([4, -1]), ([16, 9])) t(x)
            -- float64[2] [2.0, 3.0]
        """
        return self._chain("tensor_nanmin_agg", dims)

    def nanmax_agg(self, dims: Constant = ...) -> Chained:
        """As `tensor_max_agg`, of the elements that are not NaN. Of none it is NaN.

        In SQL, `tensor_nanmax_agg(x [, dims])`, where this expression comes first:

            SELECT tensor_nanmax_agg(tensor_sqrt(x)) FROM (VALUES ([4, -1]), ([16, 9])) t(x)
            -- float64[2] [4.0, 3.0]
        """
        return self._chain("tensor_nanmax_agg", dims)

    def nanstd_agg(self, dims: Constant = ...) -> Chained:
        """As `tensor_std_agg`, of the elements that are not NaN.

        In SQL, `tensor_nanstd_agg(x [, dims])`, where this expression comes first:

            SELECT tensor_nanstd_agg(tensor_sqrt(x), 0) FROM (VALUES ([4, -1]), ([16, 36])) t(x)
            -- 2.0
        """
        return self._chain("tensor_nanstd_agg", dims)

    def weighted_mean_agg(self, dims: Constant, weights: Data, mask: Data = ...) -> Chained:
        """The sum of `weights * x` over that of the weights, over rows and `dims`. The weights stretch to `x`
        by name, and may be one number for each row. Null rows are skipped.

        In SQL, `tensor_weighted_mean_agg(x, dims, weights [, mask])`, where this expression comes first:

            SELECT tensor_weighted_mean_agg(x, [], days) FROM (VALUES ([2, 0], 3), ([6, 4], 1)) t(x, days)
            -- float64[2] [3.0, 1.0]
        """
        return self._chain("tensor_weighted_mean_agg", dims, weights, mask)

    def stack_agg(self, name: Constant = ...) -> Chained:
        """Stacks rows of one shape along a new first dimension, by default `batch`, in the order of `ORDER
        BY`. A null row is an error.

        In SQL, `tensor_stack_agg(x [, name])`, where this expression comes first:

            SELECT tensor_stack_agg(tensor(x, ['pos']), 'member' ORDER BY id) FROM (VALUES (1, [6, 7]), (2,
                [8, 9])) t(id, x)
            -- int64[member=2, pos=2] [[6, 7], [8, 9]]
        """
        return self._chain("tensor_stack_agg", name)

    def concat_agg(self, dim: Constant) -> Chained:
        """Joins rows along a dimension that they have, in the order of `ORDER BY`. A null row is an error.

        In SQL, `tensor_concat_agg(x, dim)`, where this expression comes first:

            SELECT tensor_concat_agg(tensor(x, ['pos']), 'pos' ORDER BY id) FROM (VALUES (1, [7]), (2, [8,
                9])) t(id, x)
            -- int64[pos=3] [7, 8, 9]
        """
        return self._chain("tensor_concat_agg", dim)

    def padding_lengths(self) -> Chained:
        """The largest size of each dimension, as a list that `tensor_pad` takes. Null rows are skipped.

        In SQL, `tensor_padding_lengths(x)`, where this expression comes first:

            SELECT tensor_padding_lengths(x) FROM (VALUES ([[1, 2, 3]]), ([[4], [5]])) t(x)
            -- [2, 3]
        """
        return self._chain("tensor_padding_lengths")

    def collate(self, pad_dims: Constant = ..., pad_value: Data = ..., side: Constant = ...) -> Chained:
        """Pads rows to one shape and stacks them along a new first dimension, `batch`, in the order of `ORDER
        BY`. Only `pad_dims`, by default all, may differ in size. A null row is an error.

        In SQL, `tensor_collate(x [, pad_dims [, pad_value [, side]]])`, where this expression comes first:

            SELECT tensor_collate(tensor(x, ['pos']) ORDER BY id) FROM (VALUES (1, [7]), (2, [8, 9])) t(id, x)
            -- int64[batch=2, pos=2] [[7, 0], [8, 9]]
        """
        return self._chain("tensor_collate", pad_dims, pad_value, side)

    def collate_mask(self, dim: Constant, side: Constant = ...) -> Chained:
        """A mask over `batch` and `dim` that is true where `tensor_collate` has data. A null row is an error.

        In SQL, `tensor_collate_mask(x, dim [, side])`, where this expression comes first:

            SELECT tensor_collate_mask(tensor(x, ['pos']), 'pos' ORDER BY id) FROM (VALUES (1, [7]), (2, [8,
                9])) t(id, x)
            -- bool[batch=2, pos=2] [[true, false], [true, true]]
        """
        return self._chain("tensor_collate_mask", dim, side)

    def top_k_agg(self, k: Constant, id: Data, dims: Constant = ...) -> Chained:
        """For each element, its `k` largest values over all rows and over `dims` too, as `{values, ids,
        indices}`, each with a last dimension `top`. `id` is an integer for each row, and `indices` are
        flat positions in `dims`. NaN comes first, and ties go to the lowest id and then index. Places that
        no value fills have 0, and -1 twice.

        In SQL, `tensor_top_k_agg(x, k, id [, dims])`, where this expression comes first:

            SELECT tensor_top_k_agg(x, 2, id)['ids'] FROM (VALUES (7, [1, 9]), (8, [5, 2]), (9, [3, 4])) t(id,
                x)
            -- int64[2, top=2] [[8, 9], [7, 9]]
        """
        return self._chain("tensor_top_k_agg", k, id, dims)

    def histogram_agg(self, edges: Constant, dims: Constant = ...) -> Chained:
        """For each element, how many of its values, over all rows and over `dims` too, lie between each two
        `edges`, along a last dimension `bin`. A bin holds its lower edge, and the last its upper one too.
        NaN is in none.

        In SQL, `tensor_histogram_agg(x, edges [, dims])`, where this expression comes first:

            SELECT tensor_histogram_agg(x, [0, 5, 10], 0) FROM (VALUES ([1, 5, 10]), ([4, 11])) t(x)
            -- int64[bin=2] [2, 2]
        """
        return self._chain("tensor_histogram_agg", edges, dims)

    def cov_agg(self, dim: Constant, dims: Constant = ...) -> Chained:
        """The sample covariance of `dim` with itself, over all rows and over `dims` too. The result ends in
        `dim` and `<dim>_2`.

        In SQL, `tensor_cov_agg(x, dim [, dims])`, where this expression comes first:

            SELECT tensor_cov_agg(tensor(x, ['d']), 'd') FROM (VALUES ([1, 6]), ([3, 2])) t(x)
            -- float64[d=2, d_2=2] [[2.0, -4.0], [-4.0, 8.0]]
        """
        return self._chain("tensor_cov_agg", dim, dims)

    def bincount(self, size: Constant, weights: Data = ...) -> Chained:
        """How often each integer from 0 to `size - 1` is among a row's elements, along a dimension `bin`. Any
        other is an error. With `weights`, which stretch to `x` by name, it gives their sums.

        In SQL, `tensor_bincount(x, size [, weights])`, where this expression comes first:

            SELECT tensor_bincount([2, 0, 2], 4)
            -- int64[bin=4] [1, 0, 2, 0]
        """
        return self._chain("tensor_bincount", size, weights)

    def sparse(self) -> Chained:
        """The same values, of which only those that are not 0 are stored. Every function takes such a tensor.

        In SQL, `tensor_sparse(x)`, where this expression comes first:

            SELECT tensor_sparse(tensor([0, 5, 0, 7], ['latent']))
            -- sparse int64[latent=4] {1: 5, 3: 7}
        """
        return self._chain("tensor_sparse")

    def dense(self) -> Chained:
        """The same values, with the zeros stored too.

        In SQL, `tensor_dense(x)`, where this expression comes first:

            SELECT tensor_dense(tensor_sparse([0, 5, 0, 7]))
            -- int64[4] [0, 5, 0, 7]
        """
        return self._chain("tensor_dense")

    def scatter(self, dim: Constant, indices: Data, name: Constant, size: Data) -> Chained:
        """The inverse of `tensor_top_k`: a sparse tensor in which `dim` has become `name`, of this `size`,
        with each value at its index. The indices stretch to the values by name. Values at one index add
        up.

        In SQL, `tensor_scatter(values, dim, indices, name, size)`, where this expression comes first:

            SELECT tensor_scatter(tensor([9, 4], ['top']), 'top', tensor([3, 0], ['top']), 'latent', 5)
            -- sparse int64[latent=5] {0: 4, 3: 9}
        """
        return self._chain("tensor_scatter", dim, indices, name, size)

    def to_latents(self, dim: Constant) -> Chained:
        """A map from each index of `dim` that has an element other than 0 to its part of the tensor, which is
        dense.

        In SQL, `tensor_to_latents(x, dim)`, where this expression comes first:

            SELECT tensor_to_latents(tensor([[0, 5, 0], [0, 6, 7]], ['pos', 'latent']), 'latent')
            -- {1: int64[pos=2] [5, 6], 2: int64[pos=2] [0, 7]}
        """
        return self._chain("tensor_to_latents", dim)

    def from_latents(self, name: Constant, size: Constant) -> Chained:
        """A sparse tensor from a per-latent map, or from `{latents, per_latent}`. The latents are a last
        dimension `name`, of this `size`.

        In SQL, `tensor_from_latents(x, name, size)`, where this expression comes first:

            SELECT tensor_from_latents({latents: [3, 1], per_latent: [7, 5]}, 'latent', 4)
            -- sparse int64[latent=4] {1: 5, 3: 7}
        """
        return self._chain("tensor_from_latents", name, size)

    def decode_image(self, mode: Constant = ...) -> Chained:
        """A JPEG or a PNG, from a binary value or a Hugging Face `Image`, as `uint8[height=?, width=?,
        channel=3]`. It is turned as its EXIF orientation says, and loses any alpha. The `mode` `'L'` gives
        one channel, of grey; the default is `'RGB'`.

        In SQL, `decode_image(bytes [, mode])`, where this expression comes first:

            SELECT decode_image(x) FROM (VALUES (X'89504e470d0a1a0a0000000d49484452000000020000000108020000007
                b40e8dd0000000d4944415478da63f8cf0004ff01070001ff3d7d8c490000000049454e44ae426082')) t(x)
            -- uint8[height=1, width=2, channel=3] [[[255, 0, 0], [0, 0, 255]]]
        """
        return self._chain("decode_image", mode)

    def resize(self, sizes: Constant, method: Constant = ...) -> Chained:
        """Gives dimensions the `sizes` in a struct, such as `{height: 224, width: 224}`. The `method` is
        `'bilinear'`, which is antialiased as in Pillow, or `'nearest'`. Bilinear keeps `uint8`, and makes
        other integers floats.

        In SQL, `tensor_resize(x, sizes [, method])`, where this expression comes first:

            SELECT tensor_resize(tensor([0, 8], ['width']), {width: 4})
            -- float64[width=4] [0.0, 2.0, 6.0, 8.0]
        """
        return self._chain("tensor_resize", sizes, method)

    def random_from(self, *others: Data) -> Chained:
        """A `float64` from 0 up to 1, without it, that depends on its keys alone, and is the same in every
        run. They are numbers, text, bytes, times or booleans. It is NULL if one is.

        In SQL, `random_from(key, …)`, where this expression comes first:

            SELECT random_from(x, 'top') FROM (VALUES (7)) t(x)
            -- 0.8328603181525127
        """
        return self._chain("random_from", *others)

    def per_latent(self) -> Chained:
        """Turns each `{latents, per_latent}` struct, at any depth, into a map from latent to tensor. Unequal
        lengths and repeated latents are errors.

        In SQL, `per_latent(x)`, where this expression comes first:

            SELECT per_latent({latents: [5, 9], per_latent: [[1, 2], [3, 4]]})
            -- {5: int64[2] [1, 2], 9: int64[2] [3, 4]}
        """
        return self._chain("per_latent")

    def per_latent_rows(self) -> Chained:
        """A list of `{hook, latent, value}` for `unnest`, from the raw or the mapped form. `hook` is the path
        of the struct field, joined with dots.

        In SQL, `per_latent_rows(x)`, where this expression comes first:

            SELECT per_latent_rows({mlp: {latents: [5, 9], per_latent: [0.5, 1.5]}})
            -- [{hook: mlp, latent: 5, value: 0.5}, {hook: mlp, latent: 9, value: 1.5}]
        """
        return self._chain("per_latent_rows")

    def field_rows(self) -> Chained:
        """A list of `{name, value}` for `unnest`, with one entry for each field of a struct. The fields must
        have one type, but for the sizes and order of their dimensions.

        In SQL, `field_rows(s)`, where this expression comes first:

            SELECT field_rows({a: 1, b: 2})
            -- [{name: a, value: 1}, {name: b, value: 2}]
        """
        return self._chain("field_rows")

    def field_at(self, path: Constant, default: Data = ...) -> Chained:
        """The nested field at a dotted path, whose names may themselves hold dots. `default` is the result if
        the struct has no such field.

        In SQL, `field_at(s, path [, default])`, where this expression comes first:

            SELECT field_at({acts: {'blocks.1.mlp': 7}}, 'acts.blocks.1.mlp')
            -- 7
        """
        return self._chain("field_at", path, default)

    def layout(self, spec: Constant) -> Chained:
        """Whether the fields of a struct share one batch shape before the intrinsic shapes that the spec
        gives them: `{structured_type, batch_shape, fields, mismatch_reason}`. `structured_type` is SINGLE,
        BATCHED or UNSTRUCTURED. `fields` lists `{name, path, dtype, shape, batch_shape, mismatch_reason}`.
        Dtypes and values are not checked.

        In SQL, `tensor_layout(s, spec)`, where this expression comes first:

            SELECT tensor_layout({id: [7, 8], pos: [[1, 2, 3], [4, 5, 6]]}, '{id: [], pos:
                [3]}')['batch_shape']
            -- [2]
        """
        return self._chain("tensor_layout", spec)

    def matches(self, spec: Constant) -> Chained:
        """Whether a tensor, or a struct of them, has exactly the shapes of the spec, with no batch dimensions
        before them, and the dtypes, names, labels and values that the spec allows.

        In SQL, `tensor_matches(x, spec)`, where this expression comes first:

            SELECT tensor_matches({x: [[1, 2, 3]], y: [4, 5]}, '{x: [n, 3], y: [n]}')
            -- false
        """
        return self._chain("tensor_matches", spec)

    def mismatch(self, spec: Constant) -> Chained:
        """Why `tensor_matches` is false, or NULL if it is not.

        In SQL, `tensor_mismatch(x, spec)`, where this expression comes first:

            SELECT tensor_mismatch({x: [[1, 2, 3]], y: [4, 5]}, '{x: [n, 3], y: [n]}')
            -- y has shape (2,), not (n=1,)
        """
        return self._chain("tensor_mismatch", spec)

    def check(self, spec: Constant) -> Chained:
        """`x` itself if it matches the spec, as in `tensor_matches`, and otherwise an error that says what
        differs.

        In SQL, `tensor_check(x, spec)`, where this expression comes first:

            SELECT tensor_check(tensor([1, 2], ['pos']), 'int64[pos=?]')
            -- int64[pos=2] [1, 2]
        """
        return self._chain("tensor_check", spec)
