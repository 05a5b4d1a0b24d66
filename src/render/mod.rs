//! What people read: results, messages, URLs and progress.

pub(crate) mod messages;
pub(crate) mod progress;
pub(crate) mod secrets;
mod table;
mod value;

pub use table::render_table;
pub use value::{Detail, render_column};

pub(crate) use table::printable;
pub(crate) use value::render_values;
