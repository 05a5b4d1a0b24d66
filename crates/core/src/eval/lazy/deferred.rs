//! A result that is computed part by part, when each part is first read.
//!
//! A step that reads a tensor and its totals, as a softmax does, so finds each row still in cache from its reduction.
//! The parts are also what threads share.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::folder::{Folder, Reduction};
use super::mapper::Mapper;
use super::{Lazy, Node};
use crate::Result;
use crate::column::{Output, Tensors};
use crate::kernels::{Divisible, Window, Writes};
use crate::threads::run_all;

/// What a part reads if another step is to read that again, and if none is.
const CACHED_PART: usize = 256 << 10;
const LONE_PART: usize = 4 << 20;

/// Totals that are this many times smaller than their terms cost little to read again from memory.
const FEW_TOTALS: usize = 32;

/// The longest line of results that wait for one another. Each keeps its memory until the last is done.
const DEEPEST: usize = 6;

pub(super) struct Deferred {
    source: Lazy,
    /// Without one, the result is the source's elements.
    reduction: Option<Reduction>,
    output: Output,
    parts: Vec<Part>,
    /// Those of the source.
    elements: usize,
    /// Roughly the bytes that all the parts read, here or in a result that they wait for.
    work: usize,
    depth: usize,
}

/// Some whole rows, or a window of one block.
struct Part {
    rows: Range<usize>,
    window: Window,
    /// Where it ends in the output, in elements.
    end: usize,
    outcome: OnceLock<Result<()>>,
}

/// What one thread needs to compute parts.
#[expect(clippy::large_enum_variant, reason = "the two differ by an eighth")]
pub(super) enum Worker<'a> {
    Map(Mapper<'a>),
    Fold(Folder<'a>, Reduction),
}

impl Lazy {
    /// Whether the tree is a last step on all of one result, which is far smaller than what it was made from.
    fn only_finishes_totals(&self) -> bool {
        let totals = self.awaited(Deferred::count);
        self.waiting_leaves() == 1
            && self.work(totals) < self.awaited(|deferred| deferred.work) / FEW_TOTALS
            && self.elements() == totals
    }

    /// Gives larger parts to the totals that only this tree waits for.
    pub(super) fn enlarge_parts(&mut self) {
        match &mut self.node {
            Node::Deferred(_, deferred) => Arc::get_mut(deferred).into_iter().for_each(Deferred::enlarge_parts),
            Node::Map(_, operands) => operands.iter_mut().for_each(Self::enlarge_parts),
            Node::Cast(_, operand) => operand.enlarge_parts(),
            _ => {}
        }
    }
}

impl Deferred {
    /// `is_read_again` tells whether the parts are worth keeping small enough for the cache.
    pub fn new(mut source: Lazy, reduction: Option<Reduction>, is_read_again: bool) -> Result<Self> {
        if !is_read_again && source.only_finishes_totals() {
            source.enlarge_parts();
            source = source.resolved()?;
        } else if source.awaited(|deferred| deferred.depth) >= DEEPEST {
            source = source.resolved()?;
        }
        let reduced = reduction.map_or(0, |reduction| reduction.axes);
        let axes: Vec<_> = (0..source.rank()).filter(|axis| reduced >> (axis + 1) & 1 == 1).collect();
        let dtype = reduction.map_or(source.dtype, |reduction| reduction.finish.dtype);
        let output = Output::new(dtype, source.rank() - axes.len(), source.rows(), |row, shape| {
            source.split_shape(row, &axes, shape);
            Ok(())
        })?;

        let elements = source.elements();
        let (awaited, own) = (source.awaited(|deferred| deferred.work), source.work(elements));
        let depth = source.awaited(|deferred| deferred.depth) + 1;
        // The totals of one result alone, with no elements beside them, find nothing in cache.
        let reads_again = source.waiting_leaves() > 1 || awaited > 0 && own >= awaited / 4;
        let mut deferred =
            Self { source, reduction, output, parts: Vec::new(), elements, work: own.max(awaited), depth };
        deferred.cut(if is_read_again || reads_again { CACHED_PART } else { LONE_PART });
        Ok(deferred)
    }

    /// Makes parts that each read about this many bytes.
    fn cut(&mut self, bytes: usize) {
        let Self { source, output, .. } = &*self;
        let most = (self.elements / (self.work / bytes).max(1)).max(1);
        let reduced = self.reduction.map_or(0, |reduction| reduction.axes);
        let (mut parts, mut filled) = (Vec::<Part>::new(), most);
        for rows in source.rows().blocks() {
            let count = source.elements_in(&rows);
            let part = |window: Window| {
                let end = output.span(rows.clone(), &window).end;
                Part { rows: rows.clone(), window, end, outcome: OnceLock::new() }
            };
            if count / 2 >= most {
                let to = source.block_totals(&rows, reduced);
                let leading = Divisible::each(&to).take_while(|one| reduced >> one.axis & 1 == 0);
                parts.extend(Window::cut(leading, count / most).into_iter().map(part));
                filled = most;
            } else if let Some(last) = parts.last_mut().filter(|_| filled < most) {
                (last.rows.end, last.end) = (rows.end, output.start(rows.end));
                filled += count;
            } else {
                parts.push(part(Window::default()));
                filled = count;
            }
        }
        self.parts = parts;
    }

    /// Once it turns out that what the parts read is not read again.
    fn enlarge_parts(&mut self) {
        let is_begun = self.parts.iter().any(|part| part.outcome.get().is_some());
        if self.reduction.is_some() && !is_begun && self.source.waiting_leaves() == 0 {
            self.cut(LONE_PART);
        }
    }

    /// The result as a leaf. One of few parts gains nothing by waiting.
    pub fn into_lazy(self) -> Result<Lazy> {
        if self.parts.len() <= 2 {
            return self.finish(Some(Writes::Cached)).map(Lazy::from);
        }
        let shapes = self.output.shapes();
        Ok(Lazy::new(shapes.dtype(), Node::Deferred(shapes, self.into())))
    }

    /// The elements in the result.
    pub fn count(&self) -> usize {
        self.output.start(self.source.rows().len)
    }

    fn worker(&self) -> Result<Worker<'_>> {
        Ok(match self.reduction {
            None => Worker::Map(Mapper::new(&self.source)?),
            Some(reduction) => Worker::Fold(Folder::new(&self.source, reduction.total)?, reduction),
        })
    }

    fn compute<'a>(&'a self, part: &Part, worker: &mut Option<Box<Worker<'a>>>, writes: Writes) -> Result<()> {
        let compute = || {
            let worker = match worker {
                Some(worker) => worker,
                None => worker.insert(Box::new(self.worker()?)),
            };
            let outcome = self.source.rows().blocks_in(part.rows.clone()).try_for_each(|rows| {
                // SAFETY: parts do not overlap, each is written once, and none is read before its outcome is set.
                let mut target = unsafe { self.output.target(rows.clone(), &part.window, writes) };
                match &mut **worker {
                    _ if target.bytes.is_empty() => Ok(()),
                    Worker::Map(mapper) => mapper.write((rows, &part.window), &mut target),
                    Worker::Fold(folder, reduction) => folder.write((rows, &part.window), *reduction, &mut target),
                }
            });
            writes.finish();
            outcome
        };
        part.outcome.get_or_init(compute).clone()
    }

    fn compute_all<'a>(&'a self, parts: &[Part], worker: &mut Option<Box<Worker<'a>>>, writes: Writes) -> Result<()> {
        let waiting = parts.iter().filter(|part| part.outcome.get().is_none()).count();
        let work = self.work / self.parts.len().max(1) * waiting;
        if waiting < 2 || !Window::pays(work) {
            return parts.iter().try_for_each(|part| self.compute(part, worker, writes));
        }
        let shares = parts.chunks(parts.len().div_ceil(Window::shares(work))).collect();
        let computed = run_all(shares, |parts: &[Part]| {
            let mut worker = None;
            parts.iter().try_for_each(|part| self.compute(part, &mut worker, writes))
        });
        computed.map(drop)
    }

    /// The bytes of some elements, which are computed now if they were not before.
    pub fn read<'a>(&'a self, cells: Range<usize>, worker: &mut Option<Box<Worker<'a>>>) -> Result<&'a [u8]> {
        let first = self.parts.partition_point(|part| part.end <= cells.start);
        let last = self.parts.partition_point(|part| part.end < cells.end);
        self.compute_all(&self.parts[first..self.parts.len().min(last + 1)], worker, Writes::Cached)?;
        // SAFETY: every part that has any of these elements was just found to be written.
        Ok(unsafe { self.output.bytes(cells) })
    }

    /// The whole result. Without `writes`, they are those that suit its size.
    pub fn finish(&self, writes: Option<Writes>) -> Result<Tensors> {
        self.compute_all(&self.parts, &mut None, writes.unwrap_or(self.output.writes()))?;
        // SAFETY: the parts cover every block, and a worker writes all of its target.
        Ok(unsafe { self.output.tensors() })
    }
}
