//! A tree as a list of kernel calls, which computes one tile at a time.

use std::ops::Range;

use super::load::Load;
use super::{Lazy, Node};
use crate::column::describe_cell;
use crate::kernels::{Function, Isa, Kernel, Rounding, Sweep, Tile, Tiling, View, convert_tile};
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
}

struct Call<'a> {
    node: &'a Lazy,
    action: Action,
    /// A function of fewer than three operands repeats its last.
    operands: [Slot; 3],
    result: usize,
}

/// The order in which a block's elements are wanted.
#[derive(Clone, Copy)]
pub(super) enum Order {
    Any,
    RowMajor,
    /// Row-major, and with the rows kept apart.
    ByRow,
}

pub(super) struct Program<'a> {
    pub isa: Isa,
    loads: Vec<Load<'a>>,
    calls: Vec<Call<'a>>,
    tiles: Vec<Tile>,
    result: Slot,
    views: Vec<View>,
}

impl<'a> Program<'a> {
    pub fn new(lazy: &'a Lazy) -> Result<Self> {
        let (loads, calls, tiles, views) = Default::default();
        let mut program = Self { isa: Isa::best(), loads, calls, tiles, result: Slot::Load(0), views };
        program.result = program.add(lazy, &mut Vec::new())?;
        Ok(program)
    }

    /// Tiles are used again once they are `free`, so that a long expression needs no more cache than a short one.
    fn add(&mut self, node: &'a Lazy, free: &mut Vec<usize>) -> Result<Slot> {
        let mut load = |tensors, picked| {
            self.loads.push(Load::new(tensors, picked, node.maker));
            Ok(Slot::Load(self.loads.len() - 1))
        };
        let action = match &node.node {
            Node::Stored(tensors) => return load(tensors, None),
            Node::Picked(picked) => return load(&picked.base, Some(picked)),
            Node::Cast(rounding, operand) => Action::Cast(operand.dtype, *rounding),
            Node::Map(function, operands) => {
                let dtype = operands[operands.len() - 1].dtype;
                Action::Map(
                    *function,
                    function.kernel(dtype).ok_or_else(|| fault!("{function:?} cannot take {dtype}"))?,
                )
            }
        };
        let slots = node.operands().iter().map(|operand| self.add(operand, free)).collect::<Result<Vec<_>>>()?;
        let result = free.pop().unwrap_or_else(|| {
            self.tiles.push(Tile::default());
            self.tiles.len() - 1
        });
        free.extend(slots.iter().filter_map(|slot| if let Slot::Tile(tile) = slot { Some(*tile) } else { None }));
        let operands = std::array::from_fn(|operand| slots[operand.min(slots.len() - 1)]);
        self.calls.push(Call { node, action, operands, result });
        Ok(Slot::Tile(result))
    }

    /// Starts on a block of rows that has elements. `target` says where each goes, with stride 0 on the `reduced` axes.
    pub fn start(&mut self, rows: Range<usize>, target: &View, reduced: u32, order: Order) -> Tiling {
        self.views.clear();
        self.loads.iter_mut().for_each(|load| load.start(rows.clone(), &mut self.views));
        let distinct = |view: &View| -> usize {
            view.shape().iter().zip(view.strides()).map(|(&size, &stride)| if stride == 0 { 1 } else { size }).product()
        };
        let largest;
        let sweep = match order {
            Order::Any if reduced == 0 => Sweep::Map(&self.views),
            Order::Any => {
                largest = self.loads.iter().rev().map(Load::spread).max_by_key(distinct).expect("a tree has a leaf");
                Sweep::Reduce(&largest)
            }
            Order::RowMajor => Sweep::Accumulate { by_row: false },
            Order::ByRow => Sweep::Accumulate { by_row: true },
        };
        Tiling::new(self.views.iter().chain([target]), reduced, sweep)
    }

    /// The elements of the tiling's current box.
    #[inline]
    pub fn run(&mut self, tiling: &Tiling) -> Result<&[u8]> {
        let named = |error: Error, maker: Option<&str>| maker.into_iter().fold(error, Error::in_call);
        for load in &mut self.loads {
            load.read(self.isa, tiling).map_err(|error| named(error, load.maker))?;
            load.prefetch(tiling);
        }
        let count = tiling.count();
        for call in &self.calls {
            let (mut tile, dtype) = (std::mem::take(&mut self.tiles[call.result]), call.node.dtype);
            let (result, operands) = (tile.resized(count * dtype.width()), call.operands.map(|slot| self.bytes(slot)));
            let outcome = match call.action {
                Action::Map(_, kernel) if kernel(self.isa, operands, result) => Ok(()),
                Action::Map(function, _) => Err(overflow(function, dtype)),
                Action::Cast(from, rounding) => convert_tile(self.isa, (from, operands[0]), (dtype, result), rounding)
                    .map_err(|position| misfit(from, &operands[0][position * from.width()..], dtype)),
            };
            self.tiles[call.result] = tile;
            outcome.map_err(|error| named(error, call.node.maker))?;
        }
        Ok(self.bytes(self.result))
    }

    #[inline]
    fn bytes(&self, slot: Slot) -> &[u8] {
        match slot {
            Slot::Load(load) => self.loads[load].bytes(),
            Slot::Tile(tile) => self.tiles[tile].bytes(),
        }
    }
}

fn overflow(function: Function, dtype: DType) -> Error {
    let other_cause = if function == Function::Pow { "an integer has a negative exponent, or " } else { "" };
    fault!("{other_cause}the result overflows {dtype}; convert the tensor to a wider dtype with tensor_cast")
}

fn misfit(from: DType, cells: &[u8], to: DType) -> Error {
    describe_cell(from, cells).map_or_else(|error| error, |value| fault!("{to} cannot hold the value {value}"))
}
