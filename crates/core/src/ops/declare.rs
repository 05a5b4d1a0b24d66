//! What an operation declares.

use super::args::Source;
use super::{Arg, Args, Bound, BoundAggregate};
use crate::{Result, bail};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ParamKind {
    /// A column or a constant.
    Data,
    Constant,
    /// Any number of further arguments, which `bind` tells apart. It comes last.
    Rest,
}

#[derive(Debug)]
pub struct Param {
    pub name: &'static str,
    pub kind: ParamKind,
    pub optional: bool,
}

/// What a planner may count on, of an operation.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Property {
    /// It takes every row of its type, so it may be tested before the conditions that guard others.
    Infallible,
    /// Its results count or name places in a tensor, and say nothing of the elements.
    Places,
    /// It hands on some of its first argument's elements as they are.
    Picks,
    /// It gives structs, in which only the fields `value` and `values` hold elements.
    Records,
    /// It hands on fields of its first argument as they are.
    Fields,
    /// Given two vectors it gives a number, the same in either order. Given a vector and a matrix, one for each row.
    Pairwise,
    /// Its result has all the dimensions of its arguments.
    Broadcasts,
    /// It makes a tensor from numbers alone, which may ask for any size.
    Creates,
    /// After the first argument, it reads a constant vector without a name as the list of its values.
    ReadsVectors,
    /// It tells of one dimension, and so [needs](super::Bound::needed) no element.
    Describes,
    /// Its first argument holds files, of which the error of a bad one has the row.
    Decodes,
}

#[derive(Debug)]
pub enum Bind {
    Scalar(fn(&Args) -> Result<Bound>),
    Aggregate(fn(&Args) -> Result<BoundAggregate>),
}

#[derive(Debug)]
pub struct Op {
    pub name: &'static str,
    pub params: &'static [Param],
    /// The arguments as the manual shows them, where `params` does not tell.
    pub form: &'static str,
    pub doc: &'static str,
    /// What follows `SELECT` in a query, and the one value that it prints.
    pub example: (&'static str, &'static str),
    pub bind: Bind,
    pub properties: &'static [Property],
}

/// An operation's name identifies it.
impl PartialEq for Op {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Op {}

impl std::hash::Hash for Op {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl Op {
    /// As in `tensor_sum(x [, dims [, mask]])`.
    pub fn signature(&self) -> String {
        if !self.form.is_empty() {
            return format!("{}({})", self.name, self.form);
        }
        let mut text = format!("{}(", self.name);
        for (position, param) in self.params.iter().enumerate() {
            text += if position == 0 {
                ""
            } else if param.optional {
                " [, "
            } else {
                ", "
            };
            text += param.name;
        }
        text + &"]".repeat(self.params.iter().filter(|param| param.optional).count()) + ")"
    }

    pub fn is(&self, property: Property) -> bool {
        self.properties.contains(&property)
    }

    /// How the parameter at a position reads a constant vector, if it does.
    pub fn reads_vector(&self, position: usize) -> Option<ParamKind> {
        self.params.get(position).filter(|_| position > 0 && self.is(Property::ReadsVectors)).map(|param| param.kind)
    }

    pub fn is_aggregate(&self) -> bool {
        matches!(self.bind, Bind::Aggregate(_))
    }

    pub fn is_variadic(&self) -> bool {
        self.params.iter().any(|param| param.kind == ParamKind::Rest)
    }

    /// Whether the result is `NULL` because the first argument is. Functions of several tensors skip it instead.
    pub fn gives_null(&self, args: &[Arg]) -> bool {
        args.iter().take(if self.is_variadic() { args.len() } else { 1 }).all(|arg| arg.field.data_type().is_null())
            && !args.is_empty()
    }

    /// The first parameter that needs a constant and has none.
    pub fn missing_constant(&self, args: &[Arg]) -> Option<&'static str> {
        let missing = |(param, arg): &(&Param, &Arg)| param.kind == ParamKind::Constant && arg.constant.is_none();
        self.params.iter().zip(args).find(missing).map(|(param, _)| param.name)
    }

    fn check<'a>(&'static self, args: &'a [Arg], sources: &'a [Source]) -> Result<Args<'a>> {
        if args.len() > self.params.len() && !self.is_variadic()
            || self.params.get(args.len()).is_some_and(|param| !param.optional)
        {
            bail!(
                "the call has {} argument{}; the form is {}",
                args.len(),
                if args.len() == 1 { "" } else { "s" },
                self.signature()
            );
        }
        if let Some(param) = self.missing_constant(args) {
            bail!("the argument '{param}' must be a constant");
        }
        Ok(Args::new(self, args, sources))
    }

    pub fn bind_scalar(&'static self, args: &[Arg]) -> Result<Bound> {
        self.bind_from(args, &inputs(args))
    }

    pub(super) fn bind_from(&'static self, args: &[Arg], sources: &[Source]) -> Result<Bound> {
        let bind = || match (self.check(args, sources)?, &self.bind) {
            _ if self.gives_null(args) => Ok(Bound::null()),
            (args, Bind::Scalar(bind)) => bind(&args),
            (_, Bind::Aggregate(_)) => bail!("this is an aggregate"),
        };
        bind().map_err(|error| error.context(self.name))
    }

    pub fn bind_aggregate(&'static self, args: &[Arg]) -> Result<BoundAggregate> {
        self.bind_aggregate_from(args, &inputs(args))
    }

    pub(super) fn bind_aggregate_from(&'static self, args: &[Arg], sources: &[Source]) -> Result<BoundAggregate> {
        let bind = || match (self.check(args, sources)?, &self.bind) {
            (args, Bind::Aggregate(bind)) => bind(&args),
            (_, Bind::Scalar(_)) => bail!("this is not an aggregate"),
        };
        bind().map_err(|error| error.context(self.name))
    }
}

fn inputs(args: &[Arg]) -> Vec<Source> {
    (0..args.len()).map(Source::Input).collect()
}

/// Declares a file's operations, as `OPS`, and their methods on [`Builder`](super::Builder).
///
/// Parameters after a semicolon are optional, and `is` lists [properties](Property). Each method lists the arguments that it takes after the first.
macro_rules! ops {
    ($(
        $(#[doc = $doc:literal])+
        $name:ident($($param:ident: $kind:ident),+ $(; $($optional:ident: $optional_kind:ident),+)?) = $shape:ident($bind:expr),
        $(is [$($property:ident),+],)?
        $(form $form:literal,)?
        methods $methods:tt,
        example $sql:literal => $gives:literal;
    )+) => {
        pub(super) static OPS: &[$crate::ops::Op] = &[$($crate::ops::Op {
            name: stringify!($name),
            params: &[
                $($crate::ops::Param { name: stringify!($param), kind: $crate::ops::ParamKind::$kind, optional: false },)+
                $($($crate::ops::Param { name: stringify!($optional), kind: $crate::ops::ParamKind::$optional_kind, optional: true },)+)?
            ],
            form: concat!("" $(, $form)?),
            doc: concat!($($doc),+),
            example: ($sql, $gives),
            bind: $crate::ops::Bind::$shape($bind),
            properties: &[$($($crate::ops::Property::$property),+)?],
        }),+];

        impl<E: $crate::ops::Engine> $crate::ops::Builder<E> {
            $(ops!(@methods $name, concat!($($doc),+), $methods);)+
        }
    };
    (@methods $name:ident, $doc:expr, [$($method:ident($($arg:ident),*)),+]) => {
        $(
            #[doc = $doc]
            #[doc = concat!("\n\nIn SQL: `", stringify!($name), "`.")]
            #[allow(clippy::should_implement_trait, reason = "methods have their functions' names")]
            pub fn $method(self $(, $arg: impl $crate::ops::IntoArg<E>)*) -> E::Expr {
                self.call(stringify!($name), vec![$($arg.into_arg()),*])
            }
        )+
    };
}
