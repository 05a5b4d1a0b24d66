//! Where a tensor's elements lie in a slice.

use crate::types::MAX_RANK;

/// Beside a tensor's own axes there is one for the rows, and one more for the groups that rows are collated into.
pub(super) const MAX_AXES: usize = MAX_RANK + 2;

/// Joins each axis with the one before it, where every view crosses the two without a jump, and gives the number that
/// are left. `strides` gives an axis's stride in each view. A joined axis is the inner one, with the size of both.
#[inline(always)]
pub fn merge_axes<A: Copy, S: IntoIterator<Item = isize>>(
    axes: &mut [A],
    size: impl Fn(&mut A) -> &mut usize,
    strides: impl Fn(A) -> S,
) -> usize {
    let mut count = 0;
    for position in 0..axes.len() {
        let mut inner = axes[position];
        let span = *size(&mut inner) as isize;
        if count > 0 && strides(axes[count - 1]).into_iter().eq(strides(inner).into_iter().map(|stride| stride * span))
        {
            count -= 1;
            *size(&mut inner) *= *size(&mut axes[count]);
        }
        axes[count] = inner;
        count += 1;
    }
    count
}

/// A shape with strides, in elements. Changing a view moves no data.
#[derive(Debug, Clone, Copy)]
pub struct View {
    pub offset: isize,
    rank: usize,
    shape: [usize; MAX_AXES],
    strides: [isize; MAX_AXES],
}

impl View {
    /// A row-major view whose first element is at `offset`.
    #[inline]
    pub fn dense(offset: usize, shape: impl IntoIterator<Item = usize>) -> Self {
        let mut view = Self { offset: offset as isize, rank: 0, shape: [0; MAX_AXES], strides: [0; MAX_AXES] };
        for size in shape {
            view.shape[view.rank] = size;
            view.rank += 1;
        }
        let mut stride = 1;
        for axis in (0..view.rank).rev() {
            view.strides[axis] = stride;
            stride *= view.shape[axis] as isize;
        }
        view
    }

    /// A view from offset 0, with each axis's size and stride.
    #[inline]
    pub fn strided(axes: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let mut view = Self::dense(0, []);
        for (size, stride) in axes {
            (view.shape[view.rank], view.strides[view.rank]) = (size, stride);
            view.rank += 1;
        }
        view
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.rank]
    }

    pub fn count(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether the elements follow one another in row-major order.
    pub fn is_dense(&self) -> bool {
        let mut expected = 1;
        self.shape().iter().zip(self.strides()).rev().all(|(&size, &stride)| {
            let in_place = size == 1 || stride == expected;
            expected *= size as isize;
            in_place
        })
    }

    /// From the lowest element to the highest, in a view that has some.
    pub fn span(&self) -> std::ops::Range<usize> {
        let reaches = || self.shape().iter().zip(self.strides()).map(|(&size, stride)| (size as isize - 1) * stride);
        let [low, high] = [isize::min, isize::max].map(|side| reaches().map(|reach| side(reach, 0)).sum::<isize>());
        (self.offset + low) as usize..(self.offset + high) as usize + 1
    }

    /// Whether the two differ in nothing but their offsets.
    pub fn is_like(&self, other: &Self) -> bool {
        self.shape() == other.shape() && self.strides() == other.strides()
    }

    /// Whether it [is dense](Self::is_dense) along the axes that have their bit in `axes`, and repeats along the rest.
    pub fn is_dense_along(&self, axes: u32) -> bool {
        let mut expected = 1;
        (0..self.rank).rev().filter(|&axis| self.shape[axis] != 1).all(|axis| {
            let stride = if axes >> axis & 1 == 1 { expected } else { 0 };
            expected *= if stride == 0 { 1 } else { self.shape[axis] as isize };
            self.strides[axis] == stride
        })
    }

    /// Whether every element lies inside a slice of `len` elements.
    pub fn fits(&self, len: usize) -> bool {
        let (mut low, mut high) = (self.offset as i128, self.offset as i128);
        for (&size, &stride) in self.shape().iter().zip(self.strides()) {
            if size == 0 {
                return true;
            }
            *(if stride < 0 { &mut low } else { &mut high }) += (size as i128 - 1) * stride as i128;
        }
        low >= 0 && high < len as i128
    }

    /// Reorders the axes after the first `leading`: the `i`th of them becomes what the `order[i]`th was.
    pub fn permute(&mut self, leading: usize, order: &[usize]) {
        let before = *self;
        for (axis, &source) in order.iter().enumerate() {
            self.shape[leading + axis] = before.shape[leading + source];
            self.strides[leading + axis] = before.strides[leading + source];
        }
    }

    /// Keeps `size` positions of an axis, from `start`.
    pub fn narrow(&mut self, axis: usize, start: usize, size: usize) {
        self.offset += start as isize * self.strides[axis];
        self.shape[axis] = size;
    }

    /// Keeps `size` positions of an axis, `step` apart from `start`.
    pub fn slice(&mut self, axis: usize, start: usize, size: usize, step: isize) {
        self.narrow(axis, start, size);
        self.strides[axis] *= if size > 1 { step } else { 1 };
    }

    /// Splits an axis into several, whose sizes multiply to its own.
    pub fn split(&mut self, axis: usize, sizes: impl DoubleEndedIterator<Item = usize>) {
        let mut stride = self.strides[axis];
        self.select(axis, 0);
        for size in sizes.rev() {
            self.insert(axis, size);
            self.strides[axis] = stride;
            stride = stride.wrapping_mul(size as isize);
        }
    }

    /// Whether `count` axes from `axis` on can be stepped through as one.
    pub fn can_merge(&self, axis: usize, count: usize) -> bool {
        let axes = (axis..axis + count).map(|axis| (self.shape[axis], self.strides[axis]));
        let mut axes: Vec<_> = axes.filter(|&(size, _)| size != 1).collect();
        self.count() == 0 || merge_axes(&mut axes, |axis| &mut axis.0, |axis| [axis.1]) <= 1
    }

    /// Merges axes for which [`Self::can_merge`] holds.
    pub fn merge(&mut self, axis: usize, count: usize) {
        let (mut size, mut stride) = (1, 0);
        for _ in 0..count {
            size *= self.shape[axis];
            stride = if self.shape[axis] == 1 { stride } else { self.strides[axis] };
            self.select(axis, 0);
        }
        self.insert(axis, size);
        self.strides[axis] = stride;
    }

    /// Keeps one position of an axis, and removes the axis.
    pub fn select(&mut self, axis: usize, index: usize) {
        self.offset += index as isize * self.strides[axis];
        self.shape.copy_within(axis + 1..self.rank, axis);
        self.strides.copy_within(axis + 1..self.rank, axis);
        self.rank -= 1;
    }

    /// Adds an axis along which the rest repeats `size` times.
    pub fn insert(&mut self, axis: usize, size: usize) {
        self.shape.copy_within(axis..self.rank, axis + 1);
        self.strides.copy_within(axis..self.rank, axis + 1);
        self.rank += 1;
        self.stretch(axis, size);
    }

    /// Repeats the first position of an axis `size` times.
    pub fn stretch(&mut self, axis: usize, size: usize) {
        self.shape[axis] = size;
        self.strides[axis] = 0;
    }
}
