//! Copies the part of a chunk that a selection takes, between two arrays with strides of their own.

/// Positions that follow one another on an axis, from their first in the source and in the target.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Run {
    pub starts: [usize; 2],
    pub len: usize,
}

/// One axis of a copy, with its stride in the source and in the target, in elements.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub runs: &'a [Run],
    pub strides: [usize; 2],
}

impl Side<'_> {
    #[inline(always)]
    fn offsets(&self, run: &Run, at: usize, start: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|side| start[side] + (run.starts[side] + at) * self.strides[side])
    }
}

/// Calls `visit` with the offset in the source and in the target of each combination of positions.
fn combinations(axes: &[Side], start: [usize; 2], visit: &mut dyn FnMut([usize; 2])) {
    let Some((axis, inner)) = axes.split_first() else { return visit(start) };
    for run in axis.runs {
        (0..run.len).for_each(|at| combinations(inner, axis.offsets(run, at, start), visit));
    }
}

/// The last axes that are one run on both sides: the axes before them, that run's starts, and its length.
pub fn contiguous<'a, 'b>(mut axes: &'a [Side<'b>]) -> (&'a [Side<'b>], [usize; 2], usize) {
    let (mut start, mut len) = ([0; 2], 1);
    while let Some((axis @ Side { runs: [run], .. }, outer)) = axes.split_last()
        && (run.len == 1 || axis.strides == [len; 2])
    {
        (start, len, axes) = (axis.offsets(run, 0, start), len * run.len, outer);
    }
    (axes, start, len)
}

/// Copies elements of `width` bytes. Every axis has a position.
pub fn copy_box(source: &[u8], target: &mut [u8], width: usize, axes: &[Side]) {
    const ONLY: Side = Side { runs: &[Run { starts: [0; 2], len: 1 }], strides: [0; 2] };
    let (axes, start, len) = contiguous(axes);
    let (axis, outer) = axes.split_last().unwrap_or((&ONLY, &[]));
    macro_rules! copy {
        ($bytes:expr) => {
            combinations(outer, start, &mut |start| {
                for run in axis.runs {
                    for [from, to] in (0..run.len).map(|at| axis.offsets(run, at, start)) {
                        target[to * width..][..$bytes].copy_from_slice(&source[from * width..][..$bytes]);
                    }
                }
            })
        };
    }
    match len * width {
        1 => copy!(1),
        2 => copy!(2),
        4 => copy!(4),
        8 => copy!(8),
        bytes => copy!(bytes),
    }
}
