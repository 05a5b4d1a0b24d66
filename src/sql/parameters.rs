//! Values for a statement's placeholders.
//!
//! DataFusion fills in its own after planning, when every call has been typed without them. These go into the syntax
//! tree before it, so a parameter can do whatever a literal can.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;
use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::scalar::ScalarValue;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Expr, Value};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use tensql_core::column::referenced_bytes;
use tensql_core::eval::import;
use tensql_core::suggestion;
use tensql_core::types::Constant;

use crate::error::planning;
use crate::functions::opaque::{VARIABLE, constant_function};
use crate::repairs::syntax::change_expressions;

/// A larger tensor is opaque.
const MOST_FOLDED_BYTES: usize = 256;

/// The value of a placeholder.
pub enum Parameter {
    /// What SQL could spell out.
    Literal(Constant),
    /// An array of one row.
    Typed(FieldRef, ArrayRef),
}

/// Values by their placeholder's name or number, without its `$`.
pub struct Parameters(pub HashMap<String, Parameter>);

impl Parameters {
    /// Adds a function for each typed value, which the placeholder will call.
    pub(crate) fn register(&self, state: &mut SessionState) -> Result<()> {
        for (name, parameter) in &self.0 {
            if let Parameter::Typed(field, array) = parameter {
                let tagged = import(field).and_then(|import| import.apply(array));
                let tagged = tagged.map_err(|error| planning(error.context(format_args!("${name}"))))?;
                let value = ScalarValue::try_from_array(&tagged, 0)?;
                state.register_udf(Arc::new(constant_function(function_name(name), value)))?;
            }
        }
        Ok(())
    }

    /// A plan holds the functions that it calls.
    pub(crate) fn deregister(&self, state: &mut SessionState) -> Result<()> {
        self.0.keys().try_for_each(|name| state.deregister_udf(&function_name(name)).map(drop))
    }

    pub(crate) fn substitute(&self, statement: &mut Statement) -> Result<()> {
        if matches!(statement, Statement::Statement(inner) if matches!(**inner, ast::Statement::Prepare { .. })) {
            return Ok(());
        }
        change_expressions(statement, &mut |expr| {
            let Expr::Value(ast::ValueWithSpan { value: Value::Placeholder(placeholder), .. }) = expr else {
                return Ok(());
            };
            let name = placeholder.strip_prefix('$').unwrap_or(placeholder);
            let missing = || {
                let nearest = suggestion(name, self.0.keys().map(String::as_str));
                plan_datafusion_err!("no value was given for the parameter {placeholder}{nearest}")
            };
            *expr = match self.0.get(name).ok_or_else(missing)? {
                Parameter::Literal(value) => literal(value)?,
                Parameter::Typed(_, array) => {
                    let argument = if array.data_type().is_nested() && referenced_bytes(array) > MOST_FOLDED_BYTES {
                        VARIABLE
                    } else {
                        ""
                    };
                    parsed(&format!("{}({argument})", ast::Ident::with_quote('"', function_name(name))))?
                }
            };
            Ok(())
        })
    }
}

fn function_name(parameter: &str) -> String {
    format!(":{parameter}")
}

fn parsed(text: &str) -> Result<Expr> {
    Ok(Parser::new(&GenericDialect).try_with_sql(text)?.parse_expr()?)
}

/// Text is never parsed: it goes into the tree as it is.
fn literal(value: &Constant) -> Result<Expr> {
    Ok(match value {
        Constant::Text(text) => Expr::value(Value::SingleQuotedString(text.clone())),
        Constant::Float(number) if !number.is_finite() => parsed(&format!("CAST('{number}' AS DOUBLE)"))?,
        Constant::List(items) => {
            Expr::Array(ast::Array { elem: items.iter().map(literal).collect::<Result<_>>()?, named: false })
        }
        Constant::Struct(entries) => {
            let entry = |(name, value): &(String, Constant)| {
                Ok(ast::DictionaryField { key: ast::Ident::with_quote('\'', name), value: Box::new(literal(value)?) })
            };
            Expr::Dictionary(entries.iter().map(entry).collect::<Result<_>>()?)
        }
        number => parsed(&number.to_string())?,
    })
}
