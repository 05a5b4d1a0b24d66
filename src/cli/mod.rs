//! The `tensql` command: its flags, and what each runs.

mod check;
mod completion;
mod inspect;
mod output;
mod script;
mod shell;

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};

#[cfg(feature = "cluster")]
use crate::cluster;
use crate::files::parse_bytes;
use crate::render::printable;
use crate::session::{memory_limit, new_context, runtime_builder, wait};
use crate::{ReadOptions, error_message};
use output::Format;
use tensql_core::threads::Bounds;

/// SQL over named tensors. With no command and no file, it opens a shell, or reads statements from standard input.
#[derive(Parser)]
#[command(name = "tensql", version)]
struct Arguments {
    /// Run these statements, after any files
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: Vec<String>,

    /// Run the statements in this file
    #[arg(short, long)]
    file: Vec<PathBuf>,

    /// How results are printed
    #[arg(long, global = true, value_enum, ignore_case = true, default_value_t)]
    format: Format,

    /// The most memory for sorts, joins and aggregates, such as 2GB
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_bytes)]
    memory_limit: Option<usize>,

    /// The number of threads [default: one for each core]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    threads: Option<u16>,

    /// Send queries to the scheduler at this address, such as df://localhost:50050
    #[cfg(feature = "cluster")]
    #[arg(long, global = true, value_name = "URL")]
    cluster: Option<String>,

    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Show a store's columns, their types and its first row
    Inspect(Store),

    /// List the rows of a store that differ from a spec, and fail if there are any
    Check {
        #[command(flatten)]
        store: Store,

        /// The columns' shapes, such as '{x: float32[n, 3], y: [n]}', or the path of a file of them
        spec: String,
    },

    /// Start the scheduler of a cluster
    #[cfg(feature = "cluster")]
    Scheduler(cluster::scheduler::Flags),

    /// Start an executor, which works for a scheduler
    #[cfg(feature = "cluster")]
    Executor(cluster::executor::Flags),
}

#[derive(clap::Args)]
struct Store {
    /// The path or URL of a datasets folder, or of a file, folder or glob of any format
    path: String,

    /// Settings by column: YAML, JSON or a path [default: the folder's col_cfg.yaml]
    #[arg(long)]
    col_cfg: Option<String>,

    /// The split of a store that has several
    #[arg(long)]
    split: Option<String>,

    /// The configuration of a Hub repository that has several
    #[arg(long)]
    config: Option<String>,

    /// The store's format, where its files' names do not tell it
    #[arg(long, value_name = "FORMAT")]
    stored_as: Option<String>,

    /// `whole` reads arrays and grids as one row [default: first, they are split into rows]
    #[arg(long)]
    rows: Option<String>,

    /// The dimension that a grid's rows run along
    #[arg(long, value_name = "DIMENSION")]
    along: Option<String>,

    /// The group of Zarr, NetCDF or HDF5 to read
    #[arg(long)]
    group: Option<String>,

    /// `false` gives a grid's values as they are stored
    #[arg(long, value_name = "BOOL")]
    decode: Option<String>,
}

impl Store {
    fn options(&self) -> ReadOptions {
        ReadOptions {
            col_cfg: self.col_cfg.clone(),
            split: self.split.clone(),
            format: self.stored_as.clone(),
            rows: self.rows.clone(),
            along: self.along.clone(),
            group: self.group.clone(),
            decode: self.decode.clone(),
            config: self.config.clone(),
            ..ReadOptions::default()
        }
    }
}

/// Runs the command with these arguments, of which the first is its own name, and gives its exit status.
pub fn run(arguments: Vec<OsString>) -> u8 {
    let arguments = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments,
        Err(mistake) if mistake.use_stderr() => {
            eprint!("{}", crate::render::secrets::without_secrets(&mistake.to_string()));
            return 2;
        }
        Err(help) => help.exit(),
    };
    match execute(arguments) {
        Ok(()) => 0,
        // The reader, such as `head`, has all that it wants.
        Err(DataFusionError::IoError(error)) if error.kind() == std::io::ErrorKind::BrokenPipe => 0,
        Err(error) => {
            report(&error);
            1
        }
    }
}

fn report(error: &DataFusionError) {
    eprintln!("error: {}", printable(&error_message(error)));
}

fn execute(arguments: Arguments) -> Result<()> {
    let threads = arguments.threads.map(usize::from);
    let (runtime, context) = (runtime_builder(threads).build()?, new_context(threads, arguments.memory_limit)?);
    #[cfg(feature = "cluster")]
    let context = match &arguments.cluster {
        Some(_) if matches!(arguments.action, Some(Action::Scheduler(_) | Action::Executor(_))) => {
            return Err(exec_datafusion_err!(
                "--cluster is for queries; an executor takes --scheduler-host and --scheduler-port"
            ));
        }
        Some(url) => runtime.block_on(cluster::attach(context, url, cluster::Reach::Stores))?,
        None => context,
    };
    let run = |text: &str, file: Option<&PathBuf>| {
        let script = script::run(&context, text, file.map(PathBuf::as_path), arguments.format);
        // Ctrl-C ends the process.
        let Ok(outcome) =
            wait(runtime.handle(), &Bounds::new(memory_limit(&context)), || Ok::<_, Infallible>(()), script);
        outcome
    };
    for file in &arguments.file {
        run(
            &std::fs::read_to_string(file).map_err(|error| exec_datafusion_err!("{}: {error}", file.display()))?,
            Some(file),
        )?;
    }
    arguments.command.iter().try_for_each(|command| run(command, None))?;
    match arguments.action {
        Some(Action::Inspect(store)) => {
            runtime.block_on(inspect::run(&context, &store.path, &store.options(), arguments.format))
        }
        Some(Action::Check { store, spec }) => {
            runtime.block_on(check::run(&context, &store.path, store.options(), &spec, arguments.format))
        }
        #[cfg(feature = "cluster")]
        Some(Action::Scheduler(flags)) => runtime.block_on(cluster::scheduler::run(flags)),
        #[cfg(feature = "cluster")]
        Some(Action::Executor(flags)) => {
            runtime.block_on(cluster::executor::run(flags, threads, arguments.memory_limit))
        }
        None if !arguments.file.is_empty() || !arguments.command.is_empty() => Ok(()),
        None if std::io::stdin().is_terminal() => shell::run(&runtime, &context, arguments.format),
        None => run(&std::io::read_to_string(std::io::stdin())?, None),
    }
}
