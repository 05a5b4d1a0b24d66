//! The interactive shell.

use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use tensql_core::threads::Bounds;
use tokio::runtime::Runtime;

use super::output::Format;
use super::{report, script};
use crate::session::{memory_limit, wait};

const HELP: &str = "\
End a statement with a semicolon. Ctrl-C stops a query, and \\q or Ctrl-D leaves. \\f lists the tensor functions.
Try: SELECT * FROM read_tensors('path/to/store') LIMIT 3;";

pub(super) fn run(runtime: &Runtime, context: &SessionContext, format: Format) -> Result<()> {
    let failed = |error: ReadlineError| exec_datafusion_err!("cannot use the terminal: {error}");
    let mut editor = DefaultEditor::new().map_err(failed)?;
    println!("tensql {}\n{HELP}", env!("CARGO_PKG_VERSION"));
    let mut text = String::new();
    loop {
        let line = match editor.readline(if text.is_empty() { "tensql> " } else { "   ...> " }) {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => {
                text.clear();
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(failed(error)),
        };
        match line.trim().trim_end_matches(';').to_ascii_lowercase().as_str() {
            "" if text.is_empty() => {}
            "\\q" | "quit" | "exit" if text.is_empty() => return Ok(()),
            "\\?" | "help" if text.is_empty() => println!("{HELP}"),
            "\\f" if text.is_empty() => {
                tensql_core::ops::all().for_each(|op| println!("{}\n   {}", op.signature(), op.doc))
            }
            other if text.is_empty() && other.starts_with('\\') => println!("no such command\n{HELP}"),
            _ => text += &format!("{line}\n"),
        }
        if is_complete(&text) {
            editor.add_history_entry(text.trim_end()).map_err(failed)?;
            let (bounds, script) = (Bounds::new(memory_limit(context)), script::run(context, &text, None, format));
            match wait(runtime.handle(), &bounds, catch_ctrl_c(), script) {
                Ok(outcome) => outcome.unwrap_or_else(|error| report(&error)),
                Err(()) => eprintln!("stopped"),
            }
            text.clear();
        }
    }
}

/// Gives a test that fails once Ctrl-C has been pressed.
fn catch_ctrl_c() -> impl FnMut() -> Result<(), ()> {
    static PRESSED: AtomicBool = AtomicBool::new(false);
    extern "C" fn note(_: libc::c_int) {
        PRESSED.store(true, Ordering::Relaxed);
    }
    PRESSED.store(false, Ordering::Relaxed);
    // SAFETY: the handler only stores to an atomic, which is allowed while a signal is handled.
    unsafe { libc::signal(libc::SIGINT, note as *const () as libc::sighandler_t) };
    || if PRESSED.load(Ordering::Relaxed) { Err(()) } else { Ok(()) }
}

/// Whether the text ends in a semicolon that is outside quotes and comments.
fn is_complete(text: &str) -> bool {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize().unwrap_or_default();
    tokens.iter().rfind(|token| !matches!(token, Token::Whitespace(_))) == Some(&Token::SemiColon)
}
