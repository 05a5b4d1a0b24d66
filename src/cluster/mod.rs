//! Queries on a Ballista cluster.
//!
//! The client plans a query as it would for itself, with all our rules, and sends Ballista the parts that read stores.
//!
//! - [`planner`] plans for the cluster's size, and [`placement`] chooses the operators that go there.
//! - [`submit`] is the operator that stands for them in the client. It cuts them into [`stages`], and runs a [`job`].
//! - Between two shuffles, operators travel as one [`fragment`], written by [`codec`].
//! - [`scheduler`] and [`executor`] start Ballista's servers, and [`connection`] talks to a scheduler.
//! - An executor is a [`member`] of the cluster, and takes [`tasks`]. Every port asks for the [`key`].

mod baggage;
mod codec;
mod connection;
pub(crate) mod executor;
mod fragment;
mod functions;
mod input;
mod job;
mod key;
mod member;
mod placement;
mod planner;
mod relay;
pub(crate) mod scheduler;
mod server;
mod stages;
mod submit;
mod tasks;

use std::sync::Arc;

use datafusion::physical_expr::PhysicalExpr;

pub use key::Key;
pub use placement::Reach;
pub use planner::attach;

type Expr = Arc<dyn PhysicalExpr>;

/// The default limit of a gRPC message, in bytes. Only plans come near it: rows travel in blocks of 8 MiB.
const MESSAGE_BYTES: u32 = 512 << 20;

/// The most bytes of constants and of the client's own rows in one job.
const MOST_SENT_BYTES: usize = 256 << 20;

/// Plans are understood only by the version that wrote them.
fn version() -> String {
    format!("{} (DataFusion {})", env!("CARGO_PKG_VERSION"), datafusion::DATAFUSION_VERSION)
}
