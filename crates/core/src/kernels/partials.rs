//! What the loops over floats are made from: where terms come from, and how vectors of them become totals.

use bytemuck::Zeroable;

use super::Cell;
use super::lanes::{Doubles, Lanes, Loads, Singles};
use super::planes::Planes;
use super::stream::prefetch;
use super::vectors::Vectors;

/// Terms, a vector at a time. `at` is an element's position among all, and `within` that in its run.
pub(super) trait Source<L: Lanes>: Copy {
    /// The bytes of an element.
    const WIDTH: usize;

    /// # Safety
    /// There is an element for each lane.
    unsafe fn load(self, simd: L::Simd, at: usize, within: usize) -> L;

    /// As [`Self::load`], with zeros for the elements that there are not.
    fn load_padded(self, simd: L::Simd, at: usize, within: usize) -> L;

    /// Asks for an element that will soon be loaded. Any position is harmless.
    fn fetch(self, at: usize);
}

impl<T: Cell, L: Loads<T>> Source<L> for &[T] {
    const WIDTH: usize = size_of::<T>();

    #[inline(always)]
    unsafe fn load(self, simd: L::Simd, at: usize, _: usize) -> L {
        // SAFETY: as the caller promises.
        unsafe { L::load(simd, self.as_ptr().add(at)) }
    }

    #[inline(always)]
    fn load_padded(self, simd: L::Simd, at: usize, _: usize) -> L {
        if at + L::COUNT <= self.len() {
            // SAFETY: that was just found.
            return unsafe { self.load(simd, at, 0) };
        }
        let mut padded = [T::zeroed(); 16];
        let rest = &self[at.min(self.len())..];
        padded[..L::COUNT][..rest.len()].copy_from_slice(rest);
        // SAFETY: the array was found to have an element for each lane.
        unsafe { L::load(simd, padded.as_ptr()) }
    }

    #[inline(always)]
    fn fetch(self, at: usize) {
        prefetch(self.as_ptr().wrapping_add(at).addr());
    }
}

#[derive(Clone, Copy)]
pub(super) struct Squared<A>(pub A);

/// Terms that are read in two passes. Each counts half their bytes, so that memory arrives during both.
#[derive(Clone, Copy)]
pub(super) struct Twice<A>(pub A);

/// Terms less a number.
#[derive(Clone, Copy)]
pub(super) struct Less<A>(pub A, pub f64);

/// Products with an element for each term.
#[derive(Clone, Copy)]
pub(super) struct Times<A, B>(pub A, pub B);

/// Elements for each position in a run, which all runs share.
#[derive(Clone, Copy)]
pub(super) struct Shared<A>(pub A);

/// Implements both loads from one expression, in which `load!` reads an inner source.
macro_rules! source {
    ([$first:ident $(, $more:ident)?] $source:ty $(where $passes:literal)?, |$this:ident, $simd:ident, $at:ident, $within:ident, $load:ident| $body:expr) => {
        impl<L: Lanes, $first: Source<L> $(, $more: Source<L>)?> Source<L> for $source {
            const WIDTH: usize = $first::WIDTH $(/ $passes)?;

            #[inline(always)]
            unsafe fn load(self, $simd: L::Simd, $at: usize, $within: usize) -> L {
                macro_rules! $load {
                    ($inner:expr, $position:expr) => {
                        // SAFETY: as the caller promises.
                        unsafe { $inner.load($simd, $position, $within) }
                    };
                }
                let $this = self;
                $body
            }

            #[inline(always)]
            fn load_padded(self, $simd: L::Simd, $at: usize, $within: usize) -> L {
                macro_rules! $load {
                    ($inner:expr, $position:expr) => {
                        $inner.load_padded($simd, $position, $within)
                    };
                }
                let $this = self;
                $body
            }

            #[inline(always)]
            fn fetch(self, at: usize) {
                self.0.fetch(at);
            }
        }
    };
}

source!([A] Squared<A>, |this, simd, at, within, load| {
    let term: L = load!(this.0, at);
    term * term
});
source!([A] Twice<A> where 2, |this, simd, at, within, load| load!(this.0, at));
source!([A] Shared<A>, |this, simd, _at, within, load| load!(this.0, within));
source!([A] Less<A>, |this, simd, at, within, load| load!(this.0, at) - L::splat(simd, this.1));
source!([A, B] Times<A, B>, |this, simd, at, within, load| {
    let (term, weight): (L, L) = (load!(this.0, at), load!(this.1, at));
    term * weight
});

/// A partial total of `P` words in each lane.
pub(super) trait Partial<const P: usize>: Copy {
    type Lanes: Lanes;
    /// A word of the totals in memory.
    type Word: Cell + From<<Self::Lanes as Lanes>::Cell>;
    /// The term that changes nothing.
    const NEUTRAL: f64 = 0.0;
    /// The most vectors of a run that one takes before it is added to a total.
    const DEPTH: usize = 1 << 30;

    fn of(terms: Self::Lanes) -> Self;
    fn of_planes(planes: [Self::Lanes; P]) -> Self;
    fn planes(self) -> [Self::Lanes; P];
    fn join(self, other: Self) -> Self;

    /// Each lane joined with its neighbour: ours in the first half, and those of `next` in the second.
    #[inline(always)]
    fn halve(self, next: Self) -> Self {
        let (mut even, mut odd) = (self.planes(), next.planes());
        for plane in 0..P {
            [even[plane], odd[plane]] = even[plane].unzip(odd[plane]);
        }
        Self::of_planes(even).join(Self::of_planes(odd))
    }

    /// The total of all lanes.
    #[inline(always)]
    fn words(mut self) -> [Self::Word; P] {
        for _ in 0..Self::Lanes::COUNT.ilog2() {
            self = self.halve(self);
        }
        let mut words = [Self::Word::zeroed(); P];
        for (word, plane) in words.iter_mut().zip(self.planes()) {
            *word = plane.lane(0).into();
        }
        words
    }

    /// The totals from number `at` on, joined with the lanes. They are not stored yet.
    ///
    /// # Safety
    /// There is a total for each lane.
    unsafe fn added(self, totals: Planes<Self::Word, P>, at: usize) -> impl Pending<Self::Word, P>;
}

/// Totals that have been computed.
pub(super) trait Pending<W, const P: usize> {
    /// # Safety
    /// There is a total for each, from number `at` on.
    unsafe fn store(self, totals: Planes<W, P>, at: usize);
}

impl<L: Lanes, const P: usize> Pending<L::Cell, P> for [L; P] {
    #[inline(always)]
    unsafe fn store(self, totals: Planes<L::Cell, P>, at: usize) {
        for (plane, lanes) in self.into_iter().enumerate() {
            // SAFETY: as the caller promises.
            unsafe { lanes.store(totals.word(plane, at)) };
        }
    }
}

/// [`Partial::added`], where the totals have the lanes' own words.
///
/// # Safety
/// As for that.
#[inline(always)]
unsafe fn joined<W: Cell, K, const P: usize>(partial: K, totals: Planes<W, P>, at: usize) -> [K::Lanes; P]
where
    K: Partial<P, Lanes: Loads<W>>,
{
    let mut planes = partial.planes();
    for (plane, lanes) in planes.iter_mut().enumerate() {
        // SAFETY: as the caller promises.
        *lanes = unsafe { K::Lanes::load(lanes.simd(), totals.word(plane, at)) };
    }
    K::of_planes(planes).join(partial).planes()
}

/// The methods of a partial total that is one vector.
macro_rules! one_plane {
    () => {
        #[inline(always)]
        fn of(terms: Self::Lanes) -> Self {
            Self(terms)
        }

        #[inline(always)]
        fn of_planes([terms]: [Self::Lanes; 1]) -> Self {
            Self(terms)
        }

        #[inline(always)]
        fn planes(self) -> [Self::Lanes; 1] {
            [self.0]
        }
    };
}

/// Sums in `float64`.
#[derive(Clone, Copy)]
pub(super) struct WideSum<S: Vectors>(Doubles<S>);

impl<S: Vectors> Partial<1> for WideSum<S> {
    type Lanes = Doubles<S>;
    type Word = f64;
    one_plane!();

    #[inline(always)]
    fn join(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }

    #[inline(always)]
    unsafe fn added(self, totals: Planes<f64, 1>, at: usize) -> impl Pending<f64, 1> {
        // SAFETY: as the caller promises.
        unsafe { joined(self, totals, at) }
    }
}

/// Sums of a few terms in `float32`, which are then added in `float64`.
#[derive(Clone, Copy)]
pub(super) struct QuickSum<S: Vectors>(Singles<S>);

/// Where a [`QuickSum`] of squares comes to this, it has neither overflowed nor lost a term that counts.
pub(super) const SAFE_SQUARES: std::ops::Range<f64> = 1e-20..1e37;

struct Widened<S: Vectors>([Doubles<S>; 2]);

impl<S: Vectors> Pending<f64, 1> for Widened<S> {
    #[inline(always)]
    unsafe fn store(self, totals: Planes<f64, 1>, at: usize) {
        // SAFETY: as the caller promises.
        unsafe {
            self.0[0].store(totals.word(0, at));
            self.0[1].store(totals.word(0, at + S::F64_LANES));
        }
    }
}

impl<S: Vectors> Partial<1> for QuickSum<S> {
    type Lanes = Singles<S>;
    type Word = f64;
    const DEPTH: usize = 64;
    one_plane!();

    #[inline(always)]
    fn join(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }

    #[inline(always)]
    unsafe fn added(self, totals: Planes<f64, 1>, at: usize) -> impl Pending<f64, 1> {
        let [low, high] = self.0.widened();
        // SAFETY: as the caller promises.
        let ([low], [high]) =
            unsafe { (joined(WideSum(low), totals, at), joined(WideSum(high), totals, at + S::F64_LANES)) };
        Widened([low, high])
    }
}

/// Sums in `float32` that have all their terms, and so replace their totals.
#[derive(Clone, Copy)]
pub(super) struct LastSum<S: Vectors>(Singles<S>);

impl<S: Vectors> Partial<1> for LastSum<S> {
    type Lanes = Singles<S>;
    type Word = f32;
    one_plane!();

    #[inline(always)]
    fn join(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }

    #[inline(always)]
    unsafe fn added(self, _: Planes<f32, 1>, _: usize) -> impl Pending<f32, 1> {
        // Every sum starts from 0, which leaves no negative zero.
        [self.0 + self.0.all(0.0)]
    }
}

/// Adds two sums, each with the rounding error of its own additions beside it.
#[inline(always)]
pub(super) fn compensated<T>([a, a_error]: [T; 2], [b, b_error]: [T; 2]) -> [T; 2]
where
    T: Copy + std::ops::Add<Output = T> + std::ops::Sub<Output = T>,
{
    let sum = a + b;
    let from_b = sum - a;
    [sum, a_error + (b_error + ((a - (sum - from_b)) + (b - from_b)))]
}

#[derive(Clone, Copy)]
pub(super) struct CompensatedSum<S: Vectors>([Doubles<S>; 2]);

impl<S: Vectors> Partial<2> for CompensatedSum<S> {
    type Lanes = Doubles<S>;
    type Word = f64;

    #[inline(always)]
    fn of(terms: Doubles<S>) -> Self {
        // Adding this zero changes nothing, so the compiler leaves it out.
        Self([terms, terms.all(-0.0)])
    }

    #[inline(always)]
    fn of_planes(planes: [Doubles<S>; 2]) -> Self {
        Self(planes)
    }

    #[inline(always)]
    fn planes(self) -> [Doubles<S>; 2] {
        self.0
    }

    #[inline(always)]
    fn join(self, other: Self) -> Self {
        Self(compensated(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn added(self, totals: Planes<f64, 2>, at: usize) -> impl Pending<f64, 2> {
        // SAFETY: as the caller promises.
        unsafe { joined(self, totals, at) }
    }
}

/// The greatest term or the least, or NaN if any is.
#[derive(Clone, Copy)]
pub(super) struct Best<L, const MOST: bool>(L);

impl<L: Loads<<L as Lanes>::Cell>, const MOST: bool> Partial<1> for Best<L, MOST> {
    type Lanes = L;
    type Word = L::Cell;
    const NEUTRAL: f64 = if MOST { f64::NEG_INFINITY } else { f64::INFINITY };
    one_plane!();

    #[inline(always)]
    fn join(self, other: Self) -> Self {
        Self(other.0.extreme::<MOST>(self.0))
    }

    #[inline(always)]
    unsafe fn added(self, totals: Planes<L::Cell, 1>, at: usize) -> impl Pending<L::Cell, 1> {
        // SAFETY: as the caller promises.
        unsafe { joined::<L::Cell, _, 1>(self, totals, at) }
    }
}
