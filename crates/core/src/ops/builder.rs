//! Expression methods for any engine. Each operation's declaration adds its own.

use super::Op;
use crate::types::Constant;

/// How an engine builds expressions.
pub trait Engine {
    type Expr;

    fn constant(value: Constant) -> Self::Expr;
    fn call(op: &'static Op, args: Vec<Self::Expr>) -> Self::Expr;
}

/// An argument of a method: an expression, a number, a name, an array of numbers or names, or `()` for `NULL`.
pub trait IntoArg<E: Engine> {
    #[doc(hidden)]
    fn into_arg(self) -> E::Expr;
}

macro_rules! constant_args {
    ($($constant:ty),*) => {$(
        impl<E: Engine> IntoArg<E> for $constant {
            fn into_arg(self) -> E::Expr {
                E::constant(self.into())
            }
        }

        impl<E: Engine> IntoArg<E> for Vec<$constant> {
            fn into_arg(self) -> E::Expr {
                E::constant(Constant::List(self.into_iter().map(Constant::from).collect()))
            }
        }

        impl<E: Engine, const N: usize> IntoArg<E> for [$constant; N] {
            fn into_arg(self) -> E::Expr {
                IntoArg::<E>::into_arg(Vec::from(self))
            }
        }
    )*};
}

constant_args!((), bool, i32, i64, usize, f64, &str, String);

/// Sizes or lengths by name: `[("pos", 4)]`.
impl<E: Engine, const N: usize> IntoArg<E> for [(&str, usize); N] {
    fn into_arg(self) -> E::Expr {
        E::constant(Constant::Struct(self.into_iter().map(|(name, size)| (name.to_owned(), size.into())).collect()))
    }
}

/// The tensor methods of an expression.
pub struct Builder<E: Engine>(E::Expr);

impl<E: Engine> Builder<E> {
    #[doc(hidden)]
    pub fn new(expr: E::Expr) -> Self {
        Self(expr)
    }

    pub(super) fn call(self, name: &str, mut args: Vec<E::Expr>) -> E::Expr {
        args.insert(0, self.0);
        E::call(super::find(name).expect("a method is declared with its operation"), args)
    }
}

/// `col("x").tensor() + col("y")`. An engine's own operators refuse a tensor's storage before we could see them.
macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<E: Engine, A: IntoArg<E>> std::ops::$operator<A> for Builder<E> {
            type Output = E::Expr;

            fn $method(self, other: A) -> E::Expr {
                Self::$method(self, other)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);
