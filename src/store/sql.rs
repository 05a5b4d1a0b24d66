//! The two ways to open a store from SQL.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider, TableProviderFactory};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::{CreateExternalTable, Expr};
use tensql_core::types::Constant;
use tensql_core::{bail, fault};

use super::{ReadOptions, TensorTable};
use crate::error::planning;

/// `read_tensors(path [, col_cfg [, options]])`.
#[derive(Debug)]
pub(crate) struct ReadTensors;

fn arguments(exprs: &[Expr]) -> tensql_core::Result<(String, ReadOptions)> {
    let constant = |expr: &Expr| {
        let array = expr
            .as_literal()
            .and_then(|value| value.to_array().ok())
            .ok_or_else(|| fault!("{expr} is not a constant"))?;
        Ok(Constant::from_array(&array)?.remove(0))
    };
    let constants = exprs.iter().map(constant).collect::<tensql_core::Result<Vec<_>>>()?;
    let ([Constant::Text(path), rest @ ..], ..=3) = (&constants[..], constants.len()) else {
        bail!("the form is read_tensors(path [, col_cfg [, options]])");
    };
    let mut options = ReadOptions::default();
    match rest.first() {
        None | Some(Constant::Null) => {}
        Some(Constant::Text(col_cfg)) => options.col_cfg = Some(col_cfg.clone()),
        Some(other) => bail!(
            "col_cfg is text or NULL, not {other}; options come third, as in read_tensors(path, NULL, {{split: 'train'}})"
        ),
    }
    match rest.get(1) {
        None | Some(Constant::Null) => {}
        Some(Constant::Struct(entries)) => {
            for (key, value) in entries.iter().filter(|(_, value)| *value != Constant::Null) {
                match value {
                    Constant::Bool(flag) if ["header", "decode"].contains(&key.as_str()) => {
                        options.set(key, &flag.to_string())?
                    }
                    Constant::Int(number) if key == "group" => options.set(key, &number.to_string())?,
                    _ => options.set(key, value.as_text().map_err(|error| error.context(key))?)?,
                }
            }
        }
        Some(other) => bail!("the options are a struct such as {{split: 'train'}}, not {other}"),
    }
    Ok((path.clone(), options))
}

impl TableFunctionImpl for ReadTensors {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let (path, options) = arguments(args.exprs()).map_err(|error| planning(error.context("read_tensors")))?;
        Ok(Arc::new(TensorTable::open(&path, &options)?))
    }
}

/// `CREATE EXTERNAL TABLE … STORED AS TENSORS`.
#[derive(Debug)]
pub(crate) struct StoredAsTensors;

#[async_trait]
impl TableProviderFactory for StoredAsTensors {
    async fn create(&self, _: &dyn Session, command: &CreateExternalTable) -> Result<Arc<dyn TableProvider>> {
        let [location] = &command.locations[..] else {
            return plan_err!("STORED AS TENSORS takes one location; use a folder or a glob");
        };
        if !(command.schema.fields().is_empty()
            && command.table_partition_cols.is_empty()
            && command.order_exprs.is_empty())
        {
            return plan_err!(
                "STORED AS TENSORS takes its columns from the files; leave out the column list, PARTITIONED BY and WITH ORDER"
            );
        }
        let mut options = ReadOptions::default();
        for (key, value) in &command.options {
            // DataFusion puts this before every key that has no dot.
            options.set(key.strip_prefix("format.").unwrap_or(key), value).map_err(planning)?;
        }
        Ok(Arc::new(TensorTable::open(location, &options)?))
    }
}
