//! What the two adapters share: a call's constants, and its binding, made once.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::FieldRef;
use datafusion::error::Result;
use datafusion::logical_expr::{Signature, Volatility};
use datafusion::scalar::ScalarValue;
use tensql_core::ops::{Arg, Op, Property};
use tensql_core::threads::checkpoint;
use tensql_core::types::Constant;

use super::constants::{constant_of, guess_constant};
use crate::error::planning;

/// Takes any arguments as they are, by position or by name. The operation checks them.
pub(crate) fn signature(op: &Op) -> Signature {
    Signature {
        parameter_names: (!op.is_variadic()).then(|| op.params.iter().map(|param| param.name.to_owned()).collect()),
        ..Signature::user_defined(Volatility::Immutable)
    }
}

/// One call of a function, which binds to a `B`.
pub(crate) struct Call<B> {
    /// Set by the analyzer. From then on the call's type cannot change, even if the optimizer finds that one more
    /// argument is constant.
    pub constants: Option<Vec<Option<Constant>>>,
    bound: Mutex<Option<(Vec<FieldRef>, Arc<B>)>>,
}

impl<B> Call<B> {
    pub fn new(constants: Option<Vec<Option<Constant>>>) -> Self {
        Self { constants, bound: Mutex::new(None) }
    }

    pub fn constant(&self, index: usize) -> Option<Constant> {
        self.constants.as_ref()?.get(index)?.clone()
    }

    pub fn is_analyzed(&self) -> bool {
        self.constants.is_some()
    }

    /// Binds the call, or gives `None` if it is not analyzed yet and needs a constant that is not known yet.
    pub fn bind<'a>(
        &self,
        op: Option<&Op>,
        fields: &[FieldRef],
        literal: impl Fn(usize) -> Option<&'a ScalarValue>,
        bind: impl FnOnce(&[Arg]) -> tensql_core::Result<B>,
    ) -> Result<Option<Arc<B>>> {
        // Planning types each call many times, so a long one can be stopped here.
        checkpoint().map_err(planning)?;
        let with = |constant: &dyn Fn(usize) -> Option<Constant>| -> Vec<_> {
            fields
                .iter()
                .enumerate()
                .map(|(index, field)| Arg { field: field.clone(), constant: constant(index) })
                .collect()
        };
        if !self.is_analyzed() {
            let args = with(&|index| literal(index).map_or_else(|| guess_constant(&fields[index]), constant_of));
            // An array that is given for a placeholder is a function whose name starts with a colon.
            let marks: &[_] = if op.is_some_and(|op| op.is(Property::ReadsVectors)) { &['$', ':'] } else { &['$'] };
            let is_parameter = |arg: &Arg| arg.constant.is_none() && arg.field.name().starts_with(marks);
            if op.is_some_and(|op| {
                args.iter().any(is_parameter) || op.missing_constant(&args).is_some() || op.gives_null(&args)
            }) {
                return Ok(None);
            }
            return Ok(Some(Arc::new(bind(&args).map_err(planning)?)));
        }
        let alike = |(a, b): (&FieldRef, &FieldRef)| a.data_type() == b.data_type() && a.metadata() == b.metadata();
        let mut cached = self.bound.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((known, bound)) = &*cached
            && known.len() == fields.len()
            && known.iter().zip(fields).all(alike)
        {
            return Ok(Some(bound.clone()));
        }
        let bound = Arc::new(bind(&with(&|index| self.constant(index))).map_err(planning)?);
        *cached = Some((fields.to_vec(), bound.clone()));
        Ok(Some(bound))
    }

    /// What it was last bound to, once it is analyzed.
    pub fn last_bound(&self) -> Option<Arc<B>> {
        self.bound.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(|(_, bound)| bound.clone())
    }

    /// Which arguments are constant. Their values stay in the expression, which is compared anyway.
    fn pattern(&self) -> Option<Vec<bool>> {
        self.constants.as_ref().map(|constants| constants.iter().map(Option::is_some).collect())
    }
}

impl<B> PartialEq for Call<B> {
    fn eq(&self, other: &Self) -> bool {
        self.pattern() == other.pattern()
    }
}

impl<B> Eq for Call<B> {}

impl<B> Hash for Call<B> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.pattern().hash(state);
    }
}

impl<B> std::fmt::Debug for Call<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Call").field(&self.pattern()).finish()
    }
}
