//! Tables of tensors, from files or from memory.

mod append;
mod col_cfg;
mod columns;
mod copy;
mod filter;
mod foreign;
mod listed;
mod locate;
mod morsels;
mod need;
mod neighbours;
mod opening;
mod operations;
mod options;
mod origins;
mod output;
#[cfg(feature = "cluster")]
mod portable;
mod probe;
mod provenance;
mod random;
mod reading;
mod scan;
mod shard;
mod sql;
mod table;
mod unify;
mod yaml;
mod zipped;

pub use append::StoreWriter;
pub use col_cfg::{GivenCoords, given_coords};
pub use options::ReadOptions;
pub use probe::read_bytes;
pub use table::TensorTable;
pub use yaml::load_yaml;

pub(crate) use copy::{CopyAtomically, format_names, written_format};
pub(crate) use need::Need;
pub(crate) use origins::with_origin;
#[cfg(feature = "cluster")]
pub(crate) use portable::{PortableScanExec, ScanRecipe};
pub(crate) use provenance::notes_of;
pub(crate) use random::RandomAccess;
pub(crate) use scan::ScanExec;
pub(crate) use sql::{ReadTensors, StoredAsTensors};
