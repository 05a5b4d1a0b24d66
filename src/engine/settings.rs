//! What `SET tensql.…` changes.

use datafusion::common::config::{ConfigExtension, ConfigOptions};
use datafusion::common::extensions_options;

extensions_options! {
    pub(crate) struct Settings {
        /// Whether nested tensor functions run as one pass.
        pub fuse: bool, default = true
    }
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "tensql";
}

impl Settings {
    pub fn of(config: &ConfigOptions) -> Self {
        config.extensions.get::<Self>().cloned().unwrap_or_default()
    }
}
