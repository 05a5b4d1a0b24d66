//! Results as text.

mod table;
mod value;

pub use table::render_table;
pub use value::{Detail, render_column};

pub(crate) use table::printable;
pub(crate) use value::render_values;
