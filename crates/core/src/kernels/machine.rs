//! Runs several steps of float arithmetic on a few vectors in registers, before it stores any.
//!
//! The machine has one value, of eight vectors. An instruction changes it, perhaps by an operand in memory, so choosing
//! the next instruction costs little beside running it.

use std::mem::MaybeUninit;

use bytemuck::cast;
use half::f16;

use super::isa::WithVectors;
use super::lanes::{Doubles, Loads, Singles, each};
use super::math::Elementary;
use super::pacer::CHUNK;
use super::stream::{LINE, prefetch, write_bytes};
use super::vectors::Vectors;
use super::{Function, Pacer, Tile, Writes};
use crate::types::DType;

const VECTORS: usize = 8;

/// The most bytes that the value has, and the most elements.
const VALUE_BYTES: usize = VECTORS * 64;
const VALUE_CELLS: usize = VALUE_BYTES / size_of::<f32>();

#[derive(Debug, Clone, Copy)]
enum Code {
    Load,
    LoadHalves,
    LoadBrains,
    LoadBytes,
    Keep,
    Round,
    Add,
    Sub,
    SubFrom,
    Mul,
    Div,
    DivInto,
    Min,
    Max,
    FillNan,
    Eq,
    Ne,
    Lt,
    Le,
    Choose,
    Neg,
    Abs,
    Square,
    Cube,
    Sqrt,
    Exp,
    Log,
    Sigmoid,
    Tanh,
}

/// A tile that the machine is given, or a value that it has kept.
#[derive(Debug, Clone, Copy, Default)]
pub struct Operand(usize);

/// Where an operand's element `at` lies: `step * at` bytes after the first.
#[derive(Clone, Copy)]
struct Place {
    first: *mut u8,
    step: usize,
}

pub struct Machine {
    /// `float32` or `float64`. A condition is 0 or 1 in it.
    working: DType,
    result: DType,
    code: Vec<(Code, [Operand; 2])>,
    /// For each operand its dtype, or `None` if it is kept.
    operands: Vec<Option<DType>>,
    places: Vec<Place>,
    scratch: Tile,
}

impl Machine {
    /// `result` is the working dtype, or `float16` for `float32`.
    pub fn new(result: DType) -> Self {
        assert!(result.is_float() && result != DType::BFloat16);
        let (code, operands, places, scratch) = Default::default();
        Self { working: result.of_mean(), result, code, operands, places, scratch }
    }

    pub fn working(&self) -> DType {
        self.working
    }

    /// Whether [`Self::apply`] takes a function.
    pub fn has(function: Function) -> bool {
        !matches!(function, Function::Pow | Function::IsNan | Function::Sign | Function::Mod | Function::Special(_))
    }

    /// Whether a machine that works in one dtype can [load](Self::load) another.
    pub fn loads(working: DType, dtype: DType) -> bool {
        matches!((working, dtype), (_, DType::Bool | DType::UInt8) | (DType::Float32, DType::Float16 | DType::BFloat16))
            || dtype == working
    }

    /// Stands for the next of the tiles that [`Self::run`] is given.
    pub fn tile(&mut self, dtype: DType) -> Operand {
        self.operands.push(Some(dtype));
        Operand(self.operands.len() - 1)
    }

    pub fn load(&mut self, tile: Operand) {
        let dtype = self.operands[tile.0].unwrap_or(self.working);
        assert!(Self::loads(self.working, dtype));
        let code = match dtype.width() {
            1 => Code::LoadBytes,
            2 if dtype == DType::BFloat16 => Code::LoadBrains,
            2 => Code::LoadHalves,
            _ => Code::Load,
        };
        self.code.push((code, [tile; 2]));
    }

    /// Sets the value aside.
    pub fn keep(&mut self) -> Operand {
        let kept = Operand(self.operands.len());
        self.operands.push(None);
        self.code.push((Code::Keep, [kept; 2]));
        kept
    }

    /// Rounds the value to the nearest `float16`.
    pub fn round(&mut self) {
        self.code.push((Code::Round, [Operand(0); 2]));
    }

    /// Makes the value the function's first operand, before `others`, which are of the working dtype.
    pub fn apply(&mut self, function: Function, others: &[Operand]) {
        let (code, count) = match function {
            Function::Add => (Code::Add, 1),
            Function::Sub => (Code::Sub, 1),
            Function::Mul => (Code::Mul, 1),
            Function::Div => (Code::Div, 1),
            Function::Min => (Code::Min, 1),
            Function::Max => (Code::Max, 1),
            Function::FillNan => (Code::FillNan, 1),
            Function::Eq => (Code::Eq, 1),
            Function::Ne => (Code::Ne, 1),
            Function::Lt => (Code::Lt, 1),
            Function::Le => (Code::Le, 1),
            Function::Where => (Code::Choose, 2),
            Function::Neg => (Code::Neg, 0),
            Function::Abs => (Code::Abs, 0),
            Function::Square => (Code::Square, 0),
            Function::Cube => (Code::Cube, 0),
            Function::Sqrt => (Code::Sqrt, 0),
            Function::Exp => (Code::Exp, 0),
            Function::Log => (Code::Log, 0),
            Function::Sigmoid => (Code::Sigmoid, 0),
            Function::Tanh => (Code::Tanh, 0),
            _ => panic!("the machine lacks {function:?}"),
        };
        assert_eq!(others.len(), count);
        self.push(code, others);
    }

    /// Whether [`Self::apply_after`] takes a function.
    pub fn has_reversed(function: Function) -> bool {
        matches!(function, Function::Add | Function::Sub | Function::Mul | Function::Div)
    }

    /// Makes the value the function's second operand.
    pub fn apply_after(&mut self, function: Function, first: Operand) {
        match function {
            Function::Sub => self.push(Code::SubFrom, &[first]),
            Function::Div => self.push(Code::DivInto, &[first]),
            _ => self.apply(function, &[first]),
        }
    }

    fn push(&mut self, code: Code, others: &[Operand]) {
        assert!(others.iter().all(|other| self.operands[other.0].is_none_or(|dtype| dtype == self.working)));
        self.code.push((code, [0, 1].map(|at| others.get(at).copied().unwrap_or_default())));
    }

    /// Writes all of `out`. Each tile has as many elements or, if they are all the same, just [`CHUNK`].
    ///
    /// # Safety
    /// [`Writes::finish`] must follow before `out` is touched again.
    pub unsafe fn run<'a>(
        &mut self,
        pacer: &Pacer,
        mut tiles: impl Iterator<Item = &'a [u8]>,
        out: &mut [MaybeUninit<u8>],
        writes: Writes,
    ) {
        let count = out.len() / self.result.width();
        assert!(out.len() == count * self.result.width() && out.as_ptr().addr().is_multiple_of(self.result.width()));
        // Room for each operand, and for a value of which only a part is wanted.
        let scratch = self.scratch.resized((self.operands.len() + 1) * 2 * VALUE_BYTES).as_mut_ptr();
        self.places.clear();
        for (number, dtype) in self.operands.iter().enumerate() {
            let own = scratch.wrapping_add((number + 1) * 2 * VALUE_BYTES);
            self.places.push(match dtype.map(|dtype| (dtype.width(), tiles.next().expect("a tile for each"))) {
                None => Place { first: own, step: 0 },
                Some((width, tile)) if tile.len() != count * width => {
                    assert_eq!(tile.len(), CHUNK * width);
                    Place { first: tile.as_ptr().cast_mut(), step: 0 }
                }
                Some((width, tile)) if count < VALUE_CELLS => {
                    // SAFETY: an operand's room holds that many elements of any dtype.
                    unsafe { own.copy_from_nonoverlapping(tile.as_ptr(), tile.len()) };
                    Place { first: own, step: width }
                }
                Some((width, tile)) => Place { first: tile.as_ptr().cast_mut(), step: width },
            });
        }
        let (code, places, out) = (&self.code[..], &self.places[..], out.as_mut_ptr().cast());
        pacer.isa.dispatch(Run { pacer, code, places, count, result: self.result, out, writes, scratch });
    }
}

/// Each place has `count` elements and no fewer than one value's, or a step of 0 and one value's.
struct Run<'a> {
    pacer: &'a Pacer,
    code: &'a [(Code, [Operand; 2])],
    places: &'a [Place],
    count: usize,
    result: DType,
    out: *mut u8,
    writes: Writes,
    scratch: *mut u8,
}

impl WithVectors for Run<'_> {
    #[inline(always)]
    fn run<S: Vectors>(self, simd: S) {
        if self.result == DType::Float64 { self.all::<Doubles<S>>(simd) } else { self.all::<Singles<S>>(simd) }
    }
}

/// Lanes that the machine works in. Only those of `float32` meet `float16`.
trait Working: Elementary + Loads<u8> {
    #[inline(always)]
    fn halves(self) -> <Self::Simd as Vectors>::Half {
        self.simd().narrow_singles(cast(self.vector()))
    }

    #[inline(always)]
    fn of_halves(simd: Self::Simd, halves: <Self::Simd as Vectors>::Half) -> Self {
        Self::new(simd, cast(simd.widen_halves(halves)))
    }

    const IS_SINGLE: bool = size_of::<Self::Cell>() == size_of::<f32>();
}

impl<S: Vectors> Working for Singles<S> {}
impl<S: Vectors> Working for Doubles<S> {}

impl Run<'_> {
    #[inline(always)]
    fn all<L: Working>(self, simd: L::Simd) {
        let (cells, width, is_streamed) = (VECTORS * L::COUNT, self.result.width(), self.writes == Writes::Streamed);
        let head = if is_streamed { self.out.align_offset(LINE) / width } else { 0 };
        let end = self.out.addr() + self.count * width;
        if is_streamed && !end.is_multiple_of(LINE) {
            // That line is written in the ordinary way, which would wait for it to be read.
            prefetch(end);
        }
        let (mut done, mut len) = (0, if head == 0 { cells } else { head });
        while done < self.count {
            self.pacer.step(cells * size_of::<L::Cell>());
            len = len.min(self.count - done);
            let at = done.min(self.count.saturating_sub(cells));
            // SAFETY: the places have a value's elements from `at` on. A whole value lies in `out`, on a line's start if
            // it is streamed, and any other goes to the scratch memory, from which its wanted part is copied.
            unsafe {
                let (value, target) = (self.value::<L>(simd, at), self.out.add(done * width));
                let (to, streams) = if len == cells { (target, is_streamed) } else { (self.scratch, false) };
                match (L::IS_SINGLE && width == size_of::<f16>(), streams) {
                    (true, true) => _ = each!(k => simd.stream(nth(to, k), value[k].halves())),
                    (true, false) => {
                        _ = each!(k => nth::<<L::Simd as Vectors>::Half>(to, k).write_unaligned(value[k].halves()))
                    }
                    (false, true) => _ = each!(k => simd.stream(nth(to, k), value[k].vector())),
                    (false, false) => _ = each!(k => nth::<L::Vector>(to, k).write_unaligned(value[k].vector())),
                }
                if len < cells {
                    let part = std::slice::from_raw_parts(to.add((done - at) * width), len * width);
                    write_bytes(
                        self.pacer.isa,
                        part,
                        std::slice::from_raw_parts_mut(target.cast(), part.len()),
                        self.writes,
                    );
                }
            }
            (done, len) = (done + len, cells);
        }
    }

    /// # Safety
    /// Every place has a value's elements from `at` on.
    #[inline(always)]
    unsafe fn value<L: Working>(&self, simd: L::Simd, at: usize) -> [L; VECTORS] {
        let (zero, one) = (L::splat(simd, 0.0), L::splat(simd, 1.0));
        let mut x = [zero; VECTORS];
        for &(code, [first, second]) in self.code {
            // SAFETY: as the caller promises. An instruction reads its operands in their own dtypes, and writes only to
            // the room of one that is kept.
            x = unsafe {
                let address = |operand: Operand| {
                    let place = self.places[operand.0];
                    place.first.add(at * place.step)
                };
                let a = address(first);
                macro_rules! read {
                    ($address:expr, $k:expr) => {
                        L::new(simd, nth::<L::Vector>($address, $k).read_unaligned())
                    };
                }
                match code {
                    Code::Load => each!(k => read!(a, k)),
                    Code::LoadHalves if L::IS_SINGLE => {
                        each!(k => L::of_halves(simd, nth::<<L::Simd as Vectors>::Half>(a, k).read_unaligned()))
                    }
                    Code::Round if L::IS_SINGLE => each!(k => L::of_halves(simd, x[k].halves())),
                    Code::LoadBrains if L::IS_SINGLE => each!(k => {
                        L::new(simd, cast(simd.widen_brains(nth::<<L::Simd as Vectors>::Half>(a, k).read_unaligned())))
                    }),
                    Code::LoadHalves | Code::LoadBrains | Code::Round => x,
                    Code::LoadBytes => each!(k => <L as Loads<u8>>::load(simd, a.add(k * L::COUNT))),
                    Code::Keep => {
                        _ = each!(k => nth::<L::Vector>(a, k).write_unaligned(x[k].vector()));
                        x
                    }
                    Code::Add => each!(k => x[k] + read!(a, k)),
                    Code::Sub => each!(k => x[k] - read!(a, k)),
                    Code::SubFrom => each!(k => read!(a, k) - x[k]),
                    Code::Mul => each!(k => x[k] * read!(a, k)),
                    Code::Div => each!(k => x[k] / read!(a, k)),
                    Code::DivInto => each!(k => read!(a, k) / x[k]),
                    Code::Min => each!(k => x[k].extreme::<false>(read!(a, k))),
                    Code::Max => each!(k => x[k].extreme::<true>(read!(a, k))),
                    Code::FillNan => each!(k => x[k].or_else(x[k].eq(x[k]), read!(a, k))),
                    Code::Eq => each!(k => one.or_else(x[k].eq(read!(a, k)), zero)),
                    Code::Ne => each!(k => zero.or_else(x[k].eq(read!(a, k)), one)),
                    Code::Lt => each!(k => one.or_else(x[k].lt(read!(a, k)), zero)),
                    Code::Le => each!(k => one.or_else(x[k].le(read!(a, k)), zero)),
                    Code::Choose => {
                        let b = address(second);
                        each!(k => read!(b, k).or_else(x[k].eq(zero), read!(a, k)))
                    }
                    Code::Neg => each!(k => x[k].xor_bits(zero.all(-0.0))),
                    Code::Abs => each!(k => x[k].abs()),
                    Code::Square => each!(k => x[k] * x[k]),
                    Code::Cube => each!(k => x[k] * x[k] * x[k]),
                    Code::Sqrt => each!(k => x[k].sqrt()),
                    Code::Exp => each!(k => x[k].exp()),
                    Code::Log => each!(k => x[k].log()),
                    Code::Sigmoid => each!(k => x[k].sigmoid()),
                    Code::Tanh => each!(k => x[k].tanh()),
                }
            };
        }
        x
    }
}

#[inline(always)]
fn nth<V>(first: *mut u8, number: usize) -> *mut V {
    first.cast::<V>().wrapping_add(number)
}
