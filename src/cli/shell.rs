//! The interactive shell.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use rustyline::error::ReadlineError;
use rustyline::history::{FileHistory, History};
use rustyline::{CompletionType, Config, Editor};
use tensql_core::threads::Bounds;
use tokio::runtime::Runtime;

use super::completion::Completion;
use super::output::Format;
use super::{report, script};
use crate::render::secrets::without_secrets;
use crate::session::{memory_limit, wait};

const HELP: &str = "\
End a statement with a semicolon. Tab completes, Ctrl-C stops a query, and \\q or Ctrl-D leaves.
\\f lists the tensor functions, and \\timing turns the times off and on.
Try: SUMMARIZE 'path/to/store'; or SELECT * FROM 'path/to/store' LIMIT 3;";

const HISTORY_ENTRIES: usize = 5000;

/// An empty `TENSQL_HISTORY` means none.
fn history_file() -> Option<PathBuf> {
    let state = || {
        let given = std::env::var_os("XDG_STATE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        given.or_else(|| Some(std::env::home_dir()?.join(".local/state")))
    };
    let file = std::env::var_os("TENSQL_HISTORY").map(PathBuf::from).or_else(|| Some(state()?.join("tensql/history")));
    file.filter(|file| !file.as_os_str().is_empty())
}

pub(super) fn run(runtime: &Runtime, context: &SessionContext, format: Format) -> Result<()> {
    let failed = |error: ReadlineError| exec_datafusion_err!("cannot use the terminal: {error}");
    let config =
        Config::builder().completion_type(CompletionType::List).max_history_size(HISTORY_ENTRIES).map_err(failed)?;
    let mut editor = Editor::<Completion, FileHistory>::with_config(config.build()).map_err(failed)?;
    let (mut history, mut is_timed) = (history_file(), true);
    // The first run has none.
    history.iter().for_each(|file| _ = editor.load_history(file));
    println!("tensql {}\n{HELP}", env!("CARGO_PKG_VERSION"));
    let mut text = String::new();
    loop {
        editor.set_helper(Some(Completion { context: context.clone(), before: text.clone() }));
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
            "\\q" | "quit" | "exit" | ".quit" | ".exit" if text.is_empty() => return Ok(()),
            "\\?" | "help" if text.is_empty() => println!("{HELP}"),
            "\\timing" if text.is_empty() => {
                is_timed = !is_timed;
                println!("timing is {}", if is_timed { "on" } else { "off" });
            }
            "\\f" if text.is_empty() => {
                tensql_core::ops::all().for_each(|op| println!("{}\n   {}", op.signature(), op.doc))
            }
            other if text.is_empty() && other.starts_with(['\\', '.']) => println!("no such command\n{HELP}"),
            _ => text += &format!("{line}\n"),
        }
        if is_complete(&text) {
            editor.add_history_entry(text.trim_end()).map_err(failed)?;
            if let Some(file) = &history
                && let Err(error) = remember(file, text.trim_end())
            {
                eprintln!("the history will not be kept: {}: {error}", file.display());
                history = None;
            }
            let started = Instant::now();
            let (bounds, script) = (Bounds::new(memory_limit(context)), script::run(context, &text, None, format));
            match wait(runtime.handle(), &bounds, catch_ctrl_c(), script) {
                Ok(Ok(())) if is_timed => eprintln!("({:.3} s)", started.elapsed().as_secs_f64()),
                Ok(outcome) => outcome.unwrap_or_else(|error| report(&error)),
                Err(()) => eprintln!("stopped"),
            }
            text.clear();
        }
    }
}

/// Adds a statement to the file, which other shells may be adding to as well. Its secrets stay out.
fn remember(file: &std::path::Path, statement: &str) -> rustyline::Result<()> {
    file.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let mut history = FileHistory::with_config(&Config::builder().max_history_size(HISTORY_ENTRIES)?.build());
    history.add(&without_secrets(statement))?;
    history.append(file)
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
