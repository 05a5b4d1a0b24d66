//! A progress bar for long work at a terminal.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Work that ends sooner shows nothing.
const PATIENCE: Duration = Duration::from_secs(1);
const REDRAW: Duration = Duration::from_millis(100);

const WITH_ROWS: &str = "{elapsed} {wide_bar} {human_pos} of {human_len} rows read";
const WITHOUT_ROWS: &str = "{elapsed} {spinner} working";

tokio::task_local! {
    static BAR: ProgressBar;
}

/// Clears the bar, also when the work is dropped.
struct Shown(ProgressBar);

impl Drop for Shown {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// Shows on standard error how far the scans are that `work` plans, unless `TENSQL_PROGRESS` is 0.
pub async fn with_progress<T>(work: impl Future<Output = T>) -> T {
    if !std::io::stderr().is_terminal() || std::env::var_os("TENSQL_PROGRESS").is_some_and(|value| value == "0") {
        return work.await;
    }
    let shown = Shown(ProgressBar::with_draw_target(Some(0), ProgressDrawTarget::hidden()));
    tokio::select! {
        biased;
        // First, because work on this thread uses up the budget that the timer needs too.
        never = draw(&shown.0) => never,
        outcome = BAR.scope(shown.0.clone(), work) => outcome,
    }
}

async fn draw<T>(bar: &ProgressBar) -> T {
    tokio::time::sleep(PATIENCE).await;
    bar.set_draw_target(ProgressDrawTarget::stderr());
    while !bar.is_finished() {
        let template = if bar.length() > Some(0) { WITH_ROWS } else { WITHOUT_ROWS };
        bar.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
        bar.tick();
        tokio::time::sleep(REDRAW).await;
    }
    std::future::pending().await
}

/// The bar on which a scan that is being planned is to count its rows, if there is one.
pub(crate) fn expect_rows(rows: usize) -> Option<ProgressBar> {
    BAR.try_with(ProgressBar::clone).ok().inspect(|bar| bar.inc_length(rows as u64))
}

/// Takes the bar away for good, so that results can be printed.
pub(crate) fn end() {
    _ = BAR.try_with(ProgressBar::finish_and_clear);
}
