//! `tensql executor`: Ballista's parts, put together so that they read our fragments and ask for the cluster's key.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::RuntimeProducer;
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::protobuf::ExecutorRegistration;
use ballista_core::serde::protobuf::executor_grpc_server::ExecutorGrpcServer;
use ballista_core::serde::{BallistaCodec, BallistaLogicalExtensionCodec};
use ballista_core::utils::default_config_producer;
use ballista_executor::execution_engine::DefaultExecutionEngine;
use ballista_executor::executor::Executor;
use ballista_executor::executor_process::{ExecutorProcessConfig, structure_executor_metadata};
use ballista_executor::flight_service::BallistaFlightService;
use ballista_executor::metrics::LoggingMetricsCollector;
use ballista_executor::runtime_cache::{DefaultSessionRuntimeCache, MemoryPoolPolicy};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use rustix::fs::Mode;
use rustix::process::umask;
use tensql_core::kernels::Isa;
use tokio::runtime::{Handle, Runtime};
use tokio::signal::unix::{SignalKind, signal};

use super::codec::BUILT_IN;
use super::connection::{Connection, DEFAULT_PORT, Scheduler};
use super::fragment::FragmentCodec;
use super::key::Key;
use super::member::Member;
use super::server;
use super::tasks::Tasks;
use crate::error::planning;
use crate::files::parse_bytes;
use crate::session::runtime_builder;

/// The clients whose folders for spilling are kept between tasks.
const SESSIONS: usize = 16;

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
    let host = server.external_host()?;
    let scheduler = Scheduler::parse(&format!("{}:{}", flags.scheduler_host, flags.scheduler_port))?;
    let Connection { client, key, .. } = wait_for(&scheduler, flags.scheduler_connect_timeout_seconds).await?;

    // Ballista makes the files of shuffles with the process's mask.
    umask(Mode::RWXG | Mode::RWXO);
    let parent = flags.work_dir.unwrap_or_else(std::env::temp_dir);
    let folder = std::fs::create_dir_all(&parent).and_then(|()| tempfile::TempDir::with_prefix_in("tensql-", &parent));
    let folder = folder
        .map_err(|error| exec_datafusion_err!("cannot make a folder in {} (--work-dir): {error}", parent.display()))?;
    let (rows_port, tasks_port) =
        (server.listen("--bind-port", flags.bind_port)?, server.listen("--bind-grpc-port", flags.bind_grpc_port)?);
    let (port, grpc_port) = (rows_port.local_addr()?.port(), tasks_port.local_addr()?.port());

    let cores = flags.vcores.map(usize::from).filter(|&cores| cores > 0).or(threads);
    let cores = cores.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    let place = ExecutorProcessConfig { external_host: Some(host.clone()), port, grpc_port, ..Default::default() };
    let registration = structure_executor_metadata(&Arc::new(place), cores as u32);
    let memory = flags.memory_pool_size.or(memory_limit).unwrap_or_else(default_memory);
    let executor = Arc::new(new_executor(registration.clone(), folder.path(), cores, memory, &key));

    let threads = Threads(Some(runtime_builder(Some(cores)).build()?));
    let tasks = Tasks {
        executor: executor.clone(),
        codec: BallistaCodec::new(
            Arc::new(BallistaLogicalExtensionCodec::default()),
            Arc::new(FragmentCodec::default()),
        ),
        scheduler: client.clone(),
        threads: threads.handle(),
        dropped: Arc::default(),
    };
    let (dropped, (taken, sent)) = (tasks.dropped.clone(), server.message_sizes());
    let tasks = ExecutorGrpcServer::new(tasks).max_decoding_message_size(taken).max_encoding_message_size(sent);
    let rows = FlightServiceServer::new(BallistaFlightService::new(executor.work_dir.clone()));
    let rows = rows.max_decoding_message_size(taken).max_encoding_message_size(sent);
    let (serve_tasks, serve_rows) = (key.server()?.add_service(tasks), key.server()?.add_service(rows));

    let (mut member, mut terminated) = (Member { client, registration }, signal(SignalKind::terminate())?);
    let mut interrupted = signal(SignalKind::interrupt())?;
    let stay = async {
        member.join().await?;
        println!("The executor at {host}:{port} has joined df://{scheduler}");
        member.beat_until_dropped(Duration::from_secs(flags.executor_heartbeat_interval_seconds)).await;
        Ok::<_, tonic::Status>(())
    };
    let given_up = || "it was silent for too long, and was dropped".to_owned();
    let failure = tokio::select! {
        end = serve_tasks.serve_with_incoming(tasks_port) => end.err().map(|error| error.to_string()),
        end = serve_rows.serve_with_incoming(rows_port) => end.err().map(|error| error.to_string()),
        end = stay => Some(end.map_or_else(|refusal| refusal.message().to_owned(), |()| given_up())),
        () = dropped.notified() => Some(given_up()),
        _ = terminated.recv() => None,
        _ = interrupted.recv() => None,
    };
    match failure {
        Some(cause) => exec_err!("the executor cannot work for the scheduler at {scheduler}: {cause}"),
        None => {
            member.leave().await;
            Ok(())
        }
    }
}

/// The scheduler may not have started yet, nor made its key.
async fn wait_for(scheduler: &Scheduler, seconds: u16) -> Result<Connection> {
    let deadline = Instant::now() + Duration::from_secs(seconds.into());
    loop {
        match scheduler.connect().await {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(200)).await,
            outcome => return outcome.map(|(connection, _)| connection),
        }
    }
}

/// 70% of what the machine has, or of what the process's group may use.
fn default_memory() -> usize {
    crate::memory::Memory::now().map_or(0, |machine| machine.total / 10 * 7)
}

/// Each task gets its cores' share of `memory`, which is unlimited if it is 0.
fn new_executor(registration: ExecutorRegistration, folder: &Path, cores: usize, memory: usize, key: &Key) -> Executor {
    let (spills, secured) = (folder.to_owned(), key.for_ballista());
    let runtime: RuntimeProducer = Arc::new(move |_| RuntimeEnvBuilder::new().with_temp_file_path(&spills).build_arc());
    let with_share: MemoryPoolPolicy = Arc::new(move |shared, _, taken| {
        let threads = taken.max(1) as usize;
        let pool = crate::repairs::with_room_for_merges(FairSpillPool::new(memory / cores * threads), threads);
        if memory == 0 {
            Ok(shared)
        } else {
            RuntimeEnvBuilder::from_runtime_env(&shared).with_memory_pool(pool).build_arc()
        }
    });
    let config = move || default_config_producer().with_ballista_override_create_grpc_client_endpoint(secured.clone());
    let executor = Executor::new(
        registration,
        &folder.to_string_lossy(),
        runtime.clone(),
        Arc::new(config),
        BUILT_IN.clone(),
        Arc::new(LoggingMetricsCollector::default()),
        cores,
        Arc::new(DefaultExecutionEngine::new()),
    );
    executor.with_session_runtime_cache(Some(Arc::new(DefaultSessionRuntimeCache::new(runtime, with_share, SESSIONS))))
}

/// Threads that are not waited for at the end.
struct Threads(Option<Runtime>);

impl Threads {
    fn handle(&self) -> Handle {
        self.0.as_ref().map_or_else(Handle::current, |runtime| runtime.handle().clone())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
