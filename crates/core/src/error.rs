//! The one error type: a message and, where known, the row and nested field at fault.

use std::fmt;

use arrow::error::ArrowError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A fault in a type's notation, a call's arguments or the data.
#[derive(Debug, Clone, PartialEq)]
pub struct Error {
    message: String,
    row: Option<usize>,
    path: Vec<String>,
    /// The message already starts with the function at fault.
    has_call: bool,
}

#[doc(hidden)]
impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), row: None, path: Vec::new(), has_call: false }
    }

    /// Records the row within the array being read. Only a scan knows which stored row that is.
    pub fn at_row(mut self, row: usize) -> Self {
        self.row = Some(row);
        self
    }

    /// Translates the row, when the array that was read is the child of a list.
    pub fn map_row(mut self, outer: impl FnOnce(usize) -> usize) -> Self {
        self.row = self.row.map(outer);
        self
    }

    /// Records that the fault lies inside the struct field `name`.
    pub fn in_field(mut self, name: &str) -> Self {
        self.path.insert(0, name.to_owned());
        self
    }

    /// Puts `context` and a colon before the message.
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {self}"), path: Vec::new(), ..self }
    }

    /// Names the function at fault, unless one that was fused into it is named already.
    pub fn in_call(self, function: &str) -> Self {
        if self.has_call { self } else { Self { has_call: true, ..self.context(function) } }
    }

    pub fn row(&self) -> Option<usize> {
        self.row
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for name in &self.path {
            write!(f, "field '{name}': ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::new(error.to_string())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(error.to_string())
    }
}

/// Builds an [`Error`] from a format string.
#[macro_export]
macro_rules! fault {
    ($($format:tt)*) => { $crate::Error::new(format!($($format)*)) };
}

/// Returns an [`Error`] built from a format string.
#[macro_export]
macro_rules! bail {
    ($($format:tt)*) => { return Err($crate::fault!($($format)*).into()) };
}
