//! A tree as a list of kernel calls, which computes one tile at a time.

use std::mem::MaybeUninit;

use super::leaf::Region;
use super::load::Load;
use super::lower::Lowered;
use super::{Lazy, Node};
use crate::column::describe_cell;
use crate::kernels::{Function, Isa, Kernel, Machine, Pacer, Rounding, Sweep, Tile, Tiling, View, Writes, convert};
use crate::types::DType;
use crate::{Error, Result, fault};

#[derive(Clone, Copy)]
enum Slot {
    Load(usize),
    Tile(usize),
}

enum Action {
    Map(Function, Kernel),
    Cast(DType, Rounding),
    Floats(Machine),
}

struct Call<'a> {
    node: &'a Lazy,
    action: Action,
    operands: Vec<Slot>,
    result: usize,
}

/// The order in which a block's elements are wanted.
#[derive(Clone, Copy)]
pub(super) enum Order {
    /// Any that suits a result with all of them.
    Elements,
    /// Any in which the terms of each total follow one another.
    Totals,
    RowMajor,
    /// Row-major, and with the rows kept apart.
    ByRow,
}

pub(super) struct Program<'a> {
    pub pacer: Pacer,
    loads: Vec<Load<'a>>,
    calls: Vec<Call<'a>>,
    tiles: Vec<Tile>,
    result: Slot,
    views: Vec<View>,
}

impl<'a> Program<'a> {
    pub fn new(lazy: &'a Lazy) -> Result<Self> {
        let (loads, calls, tiles, views) = Default::default();
        let mut program = Self { pacer: Pacer::new(Isa::best()), loads, calls, tiles, result: Slot::Load(0), views };
        program.result = program.add(lazy, &mut Vec::new())?;
        Ok(program)
    }

    /// Tiles are used again once they are `free`, so that a long expression needs no more cache than a short one.
    fn add(&mut self, node: &'a Lazy, free: &mut Vec<usize>) -> Result<Slot> {
        let (action, operands) = match (Lowered::of(node), &node.node) {
            (Some(lowered), _) => (Action::Floats(lowered.machine), lowered.operands),
            (None, Node::Cast(rounding, operand)) => (Action::Cast(operand.dtype, *rounding), vec![&**operand]),
            (None, Node::Map(function, operands)) => {
                let dtype = operands[operands.len() - 1].dtype;
                let kernel = function.kernel(dtype).ok_or_else(|| fault!("{function:?} cannot take {dtype}"))?;
                (Action::Map(*function, kernel), operands.iter().collect())
            }
            _ => {
                self.loads.push(Load::new(node));
                return Ok(Slot::Load(self.loads.len() - 1));
            }
        };
        let operands = operands.into_iter().map(|operand| self.add(operand, free)).collect::<Result<Vec<_>>>()?;
        let result = free.pop().unwrap_or_else(|| {
            self.tiles.push(Tile::default());
            self.tiles.len() - 1
        });
        for operand in &operands {
            match *operand {
                Slot::Load(load) => self.loads[load].is_operand = !matches!(action, Action::Cast(..)),
                Slot::Tile(tile) => free.push(tile),
            }
        }
        self.calls.push(Call { node, action, operands, result });
        Ok(Slot::Tile(result))
    }

    /// Starts on a region that has elements. `target` says where each goes, with stride 0 on the `reduced` axes.
    pub fn start(&mut self, region: &Region, target: &View, reduced: u32, order: Order) -> Result<Tiling> {
        self.views.clear();
        // A part that waits for totals has been read for them, so the memory to fetch is that of the next.
        let is_cached = self.loads.iter().any(Load::is_deferred);
        self.loads.iter_mut().try_for_each(|load| load.start(region, is_cached, &mut self.views))?;
        let distinct = |view: &View| -> usize {
            view.shape().iter().zip(view.strides()).map(|(&size, &stride)| if stride == 0 { 1 } else { size }).product()
        };
        let largest;
        let sweep = match order {
            Order::Elements => Sweep::Map(&self.views),
            Order::Totals if reduced == 0 => Sweep::Map(&self.views),
            Order::Totals => {
                largest = self.loads.iter().rev().map(Load::spread).max_by_key(distinct).expect("a tree has a leaf");
                Sweep::Reduce(&largest)
            }
            Order::RowMajor => Sweep::Accumulate { by_row: false },
            Order::ByRow => Sweep::Accumulate { by_row: true },
        };
        let widest = self.calls.iter().map(|call| call.node.dtype.width()).max().unwrap_or(0);
        let tiles = self.tiles.len() - usize::from(matches!(order, Order::Elements) && self.writes_in_place());
        let weight = self.loads.iter().map(Load::weight).sum::<usize>() + tiles * widest;
        let mut tiling = Tiling::new(self.views.iter().chain([target]), reduced, sweep, weight);
        if let (Order::Elements, Some(indices)) = (order, self.loads.iter().find_map(Load::indices)) {
            tiling.dwell_on(indices);
        }
        Ok(tiling)
    }

    /// The elements of the tiling's current box.
    #[inline]
    pub fn run(&mut self, tiling: &Tiling) -> Result<(&Pacer, &[u8])> {
        self.run_calls(tiling, self.calls.len())?;
        Ok((&self.pacer, bytes(&self.loads, &self.tiles, self.result)))
    }

    /// Whether [`Self::run_into`] can be used.
    pub fn writes_in_place(&self) -> bool {
        matches!(self.calls.last(), Some(Call { action: Action::Floats(_), .. }))
    }

    /// As [`Self::run`], straight into a result.
    ///
    /// # Safety
    /// [`Writes::finish`] must follow before `out` is touched again.
    #[inline]
    pub unsafe fn run_into(&mut self, tiling: &Tiling, out: &mut [MaybeUninit<u8>], writes: Writes) -> Result<()> {
        self.run_calls(tiling, self.calls.len() - 1)?;
        let Some(Call { action: Action::Floats(machine), operands, .. }) = self.calls.last_mut() else {
            panic!("the last call cannot write in place")
        };
        let operands = operands.iter().map(|&slot| bytes(&self.loads, &self.tiles, slot));
        // SAFETY: as the caller promises.
        unsafe { machine.run(&self.pacer, operands, out, writes) };
        Ok(())
    }

    fn run_calls(&mut self, tiling: &Tiling, calls: usize) -> Result<()> {
        crate::threads::tick()?;
        let (pacer, count) = (&self.pacer, tiling.count());
        pacer.begin();
        self.loads.iter_mut().try_for_each(|load| load.read(pacer, tiling))?;
        for Call { node, action, operands, result } in &mut self.calls[..calls] {
            let (mut tile, dtype) = (std::mem::take(&mut self.tiles[*result]), node.dtype);
            let out = tile.resized(count * dtype.width());
            // A function of fewer than three operands repeats its last.
            let operand = |at: usize| bytes(&self.loads, &self.tiles, operands[at.min(operands.len() - 1)]);
            let outcome = match action {
                Action::Map(_, kernel) if kernel(pacer, [operand(0), operand(1), operand(2)], out) => Ok(()),
                Action::Map(function, _) => Err(overflow(*function, dtype, operand(1))),
                Action::Cast(from, rounding) => convert(pacer, (*from, operand(0)), (dtype, out), *rounding)
                    .map_err(|position| misfit(*from, &operand(0)[position * from.width()..], dtype)),
                Action::Floats(machine) => {
                    // SAFETY: the two types have one layout, the machine writes only elements, and none is streamed.
                    unsafe {
                        let out = &mut *(std::ptr::from_mut(out) as *mut [MaybeUninit<u8>]);
                        machine.run(pacer, (0..operands.len()).map(operand), out, Writes::Cached);
                    }
                    Ok(())
                }
            };
            self.tiles[*result] = tile;
            outcome.map_err(|error| node.named(error))?;
        }
        Ok(())
    }
}

#[inline]
fn bytes<'a>(loads: &'a [Load], tiles: &'a [Tile], slot: Slot) -> &'a [u8] {
    match slot {
        Slot::Load(load) => loads[load].bytes(),
        Slot::Tile(tile) => tiles[tile].bytes(),
    }
}

fn overflow(function: Function, dtype: DType, right: &[u8]) -> Error {
    let is_negative = |cell: &[u8]| describe_cell(dtype, cell).is_ok_and(|text| text.starts_with('-'));
    if function == Function::Mod {
        return fault!("integers have no remainder by 0");
    }
    if function == Function::Pow && right.chunks(dtype.width()).any(is_negative) {
        return fault!(
            "{dtype} cannot be raised to a negative exponent; convert the tensor to floats with tensor_cast"
        );
    }
    let wider = if dtype.width() == 8 { "float64" } else { "a wider dtype" };
    fault!("the result overflows {dtype}; convert the tensor to {wider} with tensor_cast")
}

fn misfit(from: DType, cells: &[u8], to: DType) -> Error {
    describe_cell(from, cells).map_or_else(|error| error, |value| fault!("{to} cannot hold the value {value}"))
}
