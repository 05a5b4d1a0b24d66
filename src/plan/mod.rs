//! The rules that tensors need: tags and fusion in the logical plan, and order, batch sizes and memory in the physical.

mod direct;
pub(crate) mod logical;
pub(crate) mod physical;
mod settings;

pub(crate) use direct::direct_plan;
pub(crate) use settings::{HasCluster, MakesTable, Settings};
