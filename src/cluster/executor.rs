//! `tensql executor`: Ballista's, which can read our fragments.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use tensql_core::kernels::Isa;

use super::codec::BUILT_IN;
use super::connection::{DEFAULT_PORT, Scheduler};
use super::fragment::FragmentCodec;
use super::server;
use crate::error::planning;
use crate::sizes::parse_bytes;

#[derive(clap::Args)]
#[group(id = "executor")]
pub(crate) struct Flags {
    /// The scheduler's name or address
    #[arg(long, value_name = "HOST", default_value = "localhost")]
    scheduler_host: String,

    /// The scheduler's port
    #[arg(long, value_name = "PORT", default_value_t = DEFAULT_PORT)]
    scheduler_port: u16,

    /// How long to wait for the scheduler to start
    #[arg(long, value_name = "SECONDS", default_value_t = 5)]
    scheduler_connect_timeout_seconds: u16,

    /// The port from which others fetch its rows. 0 takes any that is free
    #[arg(short = 'p', long, value_name = "PORT", default_value_t = DEFAULT_PORT + 1)]
    bind_port: u16,

    /// The port on which it takes tasks. 0 takes any that is free
    #[arg(long, value_name = "PORT", default_value_t = DEFAULT_PORT + 2)]
    bind_grpc_port: u16,

    #[command(flatten)]
    server: server::Flags,

    /// The partitions that it runs at once [default: --threads]
    #[arg(short = 'c', long, alias = "concurrent-tasks", value_name = "N", value_parser = clap::value_parser!(u16).range(..=4096))]
    vcores: Option<u16>,

    /// The most memory for sorts, joins and aggregates [default: --memory-limit, or 70% of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    memory_pool_size: Option<usize>,

    /// Where it makes its folder for shuffles and results [default: the temporary folder]
    #[arg(long, value_name = "PATH")]
    work_dir: Option<PathBuf>,

    /// How often it tells the scheduler that it is alive
    #[arg(long, value_name = "SECONDS", default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..))]
    executor_heartbeat_interval_seconds: u64,
}

pub(crate) async fn run(flags: Flags, threads: Option<usize>, memory_limit: Option<usize>) -> Result<()> {
    let server = &flags.server;
    server.start_logging();
    Isa::chosen().map_err(planning)?;
    let external_host = server.external_host()?;
    let scheduler = Scheduler::parse(&format!("{}:{}", flags.scheduler_host, flags.scheduler_port))?;
    let deadline = Instant::now() + Duration::from_secs(flags.scheduler_connect_timeout_seconds.into());
    while let Err(error) = scheduler.connect().await {
        if Instant::now() > deadline {
            return Err(error);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }

    let parent = flags.work_dir.unwrap_or_else(std::env::temp_dir);
    let folder = std::fs::create_dir_all(&parent).and_then(|()| tempfile::TempDir::with_prefix_in("tensql-", &parent));
    let folder = folder
        .map_err(|error| exec_datafusion_err!("cannot make a folder in {} (--work-dir): {error}", parent.display()))?;
    // Ballista takes only the numbers, and would stop without an error if one were in use.
    let listeners =
        [server.listen("--bind-port", flags.bind_port)?, server.listen("--bind-grpc-port", flags.bind_grpc_port)?];
    let (port, grpc_port) = (listeners[0].local_addr()?.port(), listeners[1].local_addr()?.port());
    drop(listeners);
    let config = ExecutorProcessConfig {
        bind_host: server.host(),
        external_host: Some(external_host.clone()),
        port,
        grpc_port,
        scheduler_host: flags.scheduler_host,
        scheduler_port: flags.scheduler_port,
        vcores: flags.vcores.map(usize::from).or(threads).unwrap_or(0),
        memory_pool_size: flags.memory_pool_size.or(memory_limit).map(|bytes| bytes as u64),
        work_dir: Some(folder.path().to_string_lossy().into_owned()),
        executor_heartbeat_interval_seconds: flags.executor_heartbeat_interval_seconds,
        grpc_max_decoding_message_size: server.grpc_server_max_decoding_message_size,
        grpc_max_encoding_message_size: server.grpc_server_max_encoding_message_size,
        override_function_registry: Some(BUILT_IN.clone()),
        override_physical_codec: Some(Arc::new(FragmentCodec::default())),
        ..Default::default()
    };
    let announce = async {
        let before = Instant::now();
        while tokio::net::TcpStream::connect(format!("{}:{port}", server.host())).await.is_err() {
            tokio::time::sleep(before.elapsed().min(Duration::from_secs(1)) / 10).await;
        }
        // Ballista opens this port last, when the scheduler has taken the executor on.
        println!("The executor at {external_host}:{port} has joined df://{scheduler}");
        std::future::pending().await
    };
    tokio::select! {
        end = start_executor_process(Arc::new(config)) => {
            end.map_err(|error| exec_datafusion_err!("the executor cannot work for the scheduler at {scheduler}: {error}"))
        }
        never = announce => never,
    }
}
