//! Matrix products.
//!
//! A block of the right matrix is packed into panels that stay in the second-level cache. A few rows of the left one
//! meet each panel in turn, with all their sums in registers.

use std::array::from_fn;
use std::mem::MaybeUninit;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use pulp::{Simd, WithSimd};

use super::stream::{LINE, prefetch};
use super::{Cell, Isa, Tile, View};
use crate::Result;
use crate::threads::tick;

/// The rows of the left matrix that are multiplied together.
const ROWS: usize = 6;

/// The most terms that a sum takes before it is added to the result.
const DEPTH: usize = 1024;

/// The size of a packed block.
const BLOCK_BYTES: usize = 512 << 10;

pub trait Factor: Cell + std::ops::Add<Output = Self> {
    type Vector<S: Simd>: Pod;

    fn mul_add<S: Simd>(self, simd: S, vector: Self::Vector<S>, sum: Self::Vector<S>) -> Self::Vector<S>;
}

macro_rules! factors {
    ($($float:ty: $vector:ident $splat:ident $mul_add:ident,)*) => {$(
        impl Factor for $float {
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn mul_add<S: Simd>(self, simd: S, vector: S::$vector, sum: S::$vector) -> S::$vector {
                simd.$mul_add(simd.$splat(self), vector, sum)
            }
        }
    )*};
}

factors! {
    f32: f32s splat_f32s mul_add_e_f32s,
    f64: f64s splat_f64s mul_add_e_f64s,
}

/// Writes every element of the view of `out` with the product of `a` and `b`. The views have two axes, none of size 0.
/// It fails only if the query is stopped.
pub fn multiply<T: Factor>(
    isa: Isa,
    a: (&[T], View),
    b: (&[T], View),
    out: (&mut [MaybeUninit<T>], View),
    packed: &mut Tile,
) -> Result<()> {
    let &[rows, depth] = a.1.shape() else { panic!("a matrix has two axes") };
    assert!(
        b.1.shape()[0] == depth && depth > 0 && out.1.shape() == [rows, b.1.shape()[1]],
        "the matrices do not match"
    );
    assert!(a.1.fits(a.0.len()) && b.1.fits(b.0.len()) && out.1.fits(out.0.len()), "a view lies outside its buffer");
    isa.arch().dispatch(Product { a, b, out, packed })
}

struct Product<'a, T> {
    a: (&'a [T], View),
    b: (&'a [T], View),
    out: (&'a mut [MaybeUninit<T>], View),
    packed: &'a mut Tile,
}

impl<T: Factor> WithSimd for Product<'_, T> {
    type Output = Result<()>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Result<()> {
        if S::REGISTER_COUNT >= 32 { self.run::<S, 4>(simd) } else { self.run::<S, 2>(simd) }
    }
}

#[inline(always)]
fn at(view: &View, row: usize, column: usize) -> isize {
    view.offset + row as isize * view.strides()[0] + column as isize * view.strides()[1]
}

impl<T: Factor> Product<'_, T> {
    /// A panel is `V` vectors wide.
    #[inline(always)]
    fn run<S: Simd, const V: usize>(self, simd: S) -> Result<()> {
        let Self { a, b, out, packed } = self;
        let width = V * size_of::<T::Vector<S>>() / size_of::<T>();
        let (rows, terms, columns) = (a.1.shape()[0], a.1.shape()[1], b.1.shape()[1]);
        let steps = [ROWS as isize * a.1.strides()[0], a.1.strides()[1]];
        let most_depth = terms.div_ceil(terms.div_ceil(DEPTH));
        let block = (BLOCK_BYTES / (most_depth * width * size_of::<T>())).max(1) * width;
        for first_column in (0..columns).step_by(block) {
            let starts = (first_column..columns.min(first_column + block)).step_by(width);
            for first_term in (0..terms).step_by(most_depth) {
                let depth = most_depth.min(terms - first_term);
                let panels = cast_slice_mut::<_, T>(packed.resized(starts.len() * depth * width * size_of::<T>()));
                for term in 0..depth {
                    for (panel, column) in starts.clone().enumerate() {
                        let line = &mut panels[(panel * depth + term) * width..][..width];
                        pack(b.0, at(&b.1, first_term + term, column), b.1.strides()[1], columns - column, line);
                    }
                }
                let panels = cast_slice::<_, T::Vector<S>>(packed.bytes()).as_chunks::<V>().0;
                for row in (0..rows).step_by(ROWS) {
                    tick()?;
                    // Past the last row, that one is multiplied again and the sums are dropped.
                    let left =
                        from_fn(|line| a.0.as_ptr().wrapping_offset(at(&a.1, (row + line).min(rows - 1), first_term)));
                    for (panel, column) in panels.chunks(depth).zip(starts.clone()) {
                        // SAFETY: each pointer is followed by `depth` elements of a row of `a`, whose view fits.
                        let sums = unsafe { sums::<T, S, V>(simd, left, steps, panel) };
                        for (line, sums) in sums.iter().enumerate().take(rows - row) {
                            let sums = &cast_slice::<_, T>(sums)[..width.min(columns - column)];
                            let first = out.0.as_mut_ptr().cast::<T>().wrapping_offset(at(&out.1, row + line, column));
                            // SAFETY: these are elements of `out`'s view, which fits. The first terms wrote them all.
                            unsafe { store(sums, width, first, out.1.strides()[1], first_term > 0) };
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

/// Fills a line of a panel with up to `available` elements, and zeros after them.
#[inline(always)]
fn pack<T: Factor>(source: &[T], start: isize, stride: isize, available: usize, line: &mut [T]) {
    if stride == 1 && available >= line.len() {
        return line.copy_from_slice(&source[start as usize..][..line.len()]);
    }
    line.fill(T::zeroed());
    for (cell, column) in line.iter_mut().zip(0..available as isize) {
        *cell = source[(start + column * stride) as usize];
    }
}

/// The rows that lie `next` elements further on are fetched meanwhile.
///
/// # Safety
/// From each of `rows`, one element for each line of the panel must be readable, `stride` apart.
#[inline(always)]
unsafe fn sums<T: Factor, S: Simd, const V: usize>(
    simd: S,
    rows: [*const T; ROWS],
    [next, stride]: [isize; 2],
    panel: &[[T::Vector<S>; V]],
) -> [[T::Vector<S>; V]; ROWS] {
    let mut sums = [[T::Vector::<S>::zeroed(); V]; ROWS];
    let mut at = 0;
    for lines in panel.chunks(LINE / size_of::<T>()) {
        rows.iter().for_each(|row| prefetch(row.wrapping_offset(at + next).addr()));
        for line in lines {
            for row in 0..ROWS {
                // SAFETY: as the caller promises.
                let factor = unsafe { rows[row].offset(at).read() };
                for vector in 0..V {
                    sums[row][vector] = factor.mul_add(simd, line[vector], sums[row][vector]);
                }
            }
            at += stride;
        }
    }
    // Were the caller to index the sums themselves, each step would store them all.
    std::hint::black_box(sums)
}

/// # Safety
/// As many elements as there are sums must be writable from `first`, `stride` apart; with `add`, initialised too.
#[inline(always)]
unsafe fn store<T: Factor>(sums: &[T], width: usize, first: *mut T, stride: isize, add: bool) {
    // SAFETY: as the caller promises.
    unsafe {
        if stride == 1 && sums.len() == width && !add {
            return first.copy_from_nonoverlapping(sums.as_ptr(), width);
        }
        for (&sum, column) in sums.iter().zip(0..) {
            let cell = first.offset(column * stride);
            cell.write(if add { cell.read() + sum } else { sum });
        }
    }
}
