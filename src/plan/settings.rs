//! What `SET tensql.…` changes.

use datafusion::common::config::{ConfigExtension, ConfigOptions};
use datafusion::common::extensions_options;
use datafusion::execution::SessionState;

extensions_options! {
    pub(crate) struct Settings {
        /// Whether nested tensor functions run as one pass.
        pub fuse: bool, default = true
        /// Whether a session that has a cluster sends its queries there.
        pub distribute: bool, default = true
    }
}

extensions_options! {
    /// Present while a query's results are gathered for a table, which keeps `bfloat16` as it is.
    pub(crate) struct MakesTable {}
}

impl ConfigExtension for MakesTable {
    const PREFIX: &'static str = "tensql_table";
}

/// An extension of the configuration of a session that has a cluster.
pub(crate) struct HasCluster;

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "tensql";
}

impl Settings {
    pub fn of(config: &ConfigOptions) -> Self {
        config.extensions.get::<Self>().cloned().unwrap_or_default()
    }

    /// The same state, whose plans run in this process even if it has a cluster.
    pub fn local(state: &SessionState) -> SessionState {
        let (mut state, settings) = (state.clone(), Self::of(state.config_options()));
        state.config_mut().options_mut().extensions.insert(Self { distribute: false, ..settings });
        state
    }
}
