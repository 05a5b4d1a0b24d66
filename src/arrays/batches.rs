//! Padded batches as `ndarray` views.

use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeListArray};
use arrow::compute::concat;
use arrow::datatypes::Field;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion::prelude::DataFrame;
use futures::StreamExt;
use futures::stream::{BoxStream, try_unfold};
use ndarray::ArrayViewD;
use tensql_core::column::check_distinct;
use tensql_core::suggestion;

use super::Element;
use crate::error::{planning, running};
use crate::functions::owned;
use crate::loader::{BatchOptions, Dense, Loader, Objects, Position, Seed, Share, Value};
use crate::session::resolve;

/// One pass over a frame, in batches whose tensors are padded to one shape. The next few are made on all threads.
pub async fn batches(frame: DataFrame, options: &BatchOptions) -> Result<BoxStream<'static, Result<Batch>>> {
    let (loader, seed) = loader(frame, options)?;
    let pass = loader.start(options.epoch, seed, Share::ALL, options.resume.as_ref()).await?;
    let next = try_unfold(pass, |mut pass| async move {
        let batch =
            pass.wait().await.and_then(|value| value.map(|value| Batch::new(value, pass.position())).transpose());
        pass.check_files()?;
        Ok(batch?.map(|batch| (batch, pass)))
    });
    Ok(next.boxed())
}

/// How many [`batches`] a whole pass gives.
pub async fn count_batches(frame: DataFrame, options: &BatchOptions) -> Result<usize> {
    let (loader, seed) = loader(frame, options)?;
    loader.len(options.epoch, seed).await
}

fn loader(frame: DataFrame, options: &BatchOptions) -> Result<(Loader, Option<Seed>)> {
    let (frame, seed) = (resolve(frame)?, options.seed.map(|value| Seed { value, is_chosen: true }));
    check_distinct(frame.schema().fields()).map_err(planning)?;
    Ok((Loader::new(frame, options.clone(), seed.is_some())?, seed))
}

#[derive(Debug)]
enum Column {
    Array(Dense),
    Plain(ArrayRef),
}

/// Some rows, by column. The fields of a struct are columns of their own, as in `s.a`.
#[derive(Debug)]
pub struct Batch(Vec<(String, Column)>, Position);

/// Rows that hold no tensor, as one array.
fn plain(name: &str, parts: &[Objects]) -> Result<ArrayRef> {
    let plain = parts.iter().map(|part| if let Objects::Plain(array) = part { Some(array.as_ref()) } else { None });
    let Some(parts) = plain.collect::<Option<Vec<_>>>() else {
        return exec_err!("column '{name}' is a map or has nested items, which a batch cannot hold; unnest it");
    };
    owned(&concat(&parts)?).map_err(running)
}

impl Batch {
    fn new(value: Value, position: &Position) -> Result<Self> {
        let mut batch = Self(Vec::new(), position.clone());
        batch.add(None, value).map(|()| batch)
    }

    /// Where its pass has come with it, for [`BatchOptions::resume`].
    pub fn position(&self) -> &Position {
        &self.1
    }

    fn add(&mut self, path: Option<String>, value: Value) -> Result<()> {
        let name = path.clone().unwrap_or_default();
        let column = match value {
            Value::Dict(entries) => {
                let below = |field: String| path.as_ref().map_or(field.clone(), |path| format!("{path}.{field}"));
                return entries.into_iter().try_for_each(|(field, value)| self.add(Some(below(field)), value));
            }
            Value::Array(dense) => Column::Array(dense.plain()),
            Value::List(parts) => Column::Plain(plain(&name, &parts)?),
            Value::Sequences(parts, rows) => {
                let values = plain(&name, &parts)?;
                let item = Field::new_list_field(values.data_type().clone(), true);
                Column::Plain(Arc::new(FixedSizeListArray::try_new(item.into(), rows as i32, values, None)?))
            }
        };
        if self.names().any(|known| known == name) {
            return exec_err!("a column and a field are both called '{name}'; rename one with AS");
        }
        self.0.push((name, column));
        Ok(())
    }

    /// The names of its columns, masks among them.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    fn column(&self, name: &str) -> Result<&Column> {
        let found = self.0.iter().find(|(own, _)| own == name).map(|(_, column)| column);
        found.ok_or_else(|| exec_datafusion_err!("no column '{name}'{}", suggestion(name, self.names())))
    }

    /// A column of tensors or numbers, with the rows as its first axis.
    pub fn array<T: Element>(&self, name: &str) -> Result<ArrayViewD<'_, T>> {
        let Column::Array(Dense { tensors, shape }) = self.column(name)? else {
            return exec_err!("column '{name}' holds neither tensors nor numbers; read it with values()");
        };
        if tensors.dtype() != T::DTYPE {
            return exec_err!("column '{name}' has elements of {}, not {}", tensors.dtype(), T::DTYPE);
        }
        ArrayViewD::from_shape(&shape[..], T::cells(tensors)).map_err(|error| exec_datafusion_err!("{error}"))
    }

    /// Any other column, such as text.
    pub fn values(&self, name: &str) -> Result<&ArrayRef> {
        match self.column(name)? {
            Column::Plain(array) => Ok(array),
            Column::Array(_) => exec_err!("column '{name}' holds tensors or numbers; read it with array()"),
        }
    }
}
