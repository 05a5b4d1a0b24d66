//! `tensql scheduler`: Ballista's, which also tells clients its version and its cores.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::serve::ListenerExt;
use ballista_core::serde::protobuf::executor_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;
use ballista_scheduler::state::executor_manager::ExecutorManager;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};

use super::connection::{CORES_HEADER, DEFAULT_PORT, VERSION_HEADER};
use super::fragment::FragmentCodec;
use super::{MESSAGE_BYTES, server, version};

#[derive(clap::Args)]
#[group(id = "scheduler")]
pub(crate) struct Flags {
    /// The port for clients and executors. 0 takes any that is free
    #[arg(short = 'p', long, value_name = "PORT", default_value_t = DEFAULT_PORT)]
    bind_port: u16,

    #[command(flatten)]
    server: server::Flags,

    /// How long an executor may be silent before its work goes to others
    #[arg(long, value_name = "SECONDS", default_value_t = 15, value_parser = clap::value_parser!(u64).range(1..))]
    executor_timeout_seconds: u64,

    /// How often that is checked
    #[arg(long, value_name = "SECONDS", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    expire_dead_executor_interval_seconds: u64,

    /// How often a task may fail
    #[arg(long, value_name = "N", default_value_t = 4)]
    task_max_failures: usize,

    /// How often a stage may fail
    #[arg(long, value_name = "N", default_value_t = 4)]
    stage_max_failures: usize,

    /// How long executors keep results that no client has fetched
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    finished_job_data_clean_up_interval_seconds: u64,

    /// How long a finished job's plan is kept
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    finished_job_state_clean_up_interval_seconds: u64,

    /// The largest message to an executor, in bytes
    #[arg(long, value_name = "BYTES", default_value_t = MESSAGE_BYTES)]
    grpc_client_max_message_size: u32,
}

pub(crate) async fn run(flags: Flags) -> Result<()> {
    let server = &flags.server;
    server.start_logging();
    let (external_host, listener) = (server.external_host()?, server.listen("--bind-port", flags.bind_port)?);
    let port = listener.local_addr()?.port();
    let config = SchedulerConfig {
        external_host: external_host.clone(),
        bind_host: server.host(),
        bind_port: port,
        executor_timeout_seconds: flags.executor_timeout_seconds,
        no_executors_grace_period_seconds: flags.executor_timeout_seconds,
        expire_dead_executor_interval_seconds: flags.expire_dead_executor_interval_seconds,
        task_max_failures: flags.task_max_failures,
        stage_max_failures: flags.stage_max_failures,
        finished_job_data_clean_up_interval_seconds: flags.finished_job_data_clean_up_interval_seconds,
        finished_job_state_clean_up_interval_seconds: flags.finished_job_state_clean_up_interval_seconds,
        grpc_server_max_decoding_message_size: server.grpc_server_max_decoding_message_size,
        grpc_server_max_encoding_message_size: server.grpc_server_max_encoding_message_size,
        grpc_client_max_message_size: flags.grpc_client_max_message_size,
        override_physical_codec: Some(Arc::new(FragmentCodec::default())),
        ..Default::default()
    };
    let start = async {
        let cluster = BallistaCluster::new_from_config(&config).await?;
        create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config)).await
    };
    let scheduler = start.await.map_err(|error| exec_datafusion_err!("the scheduler cannot start: {error}"))?;
    let introduction = middleware::from_fn_with_state(scheduler.state.executor_manager.clone(), introduce);
    let service = SchedulerGrpcServer::new(scheduler)
        .max_decoding_message_size(server.grpc_server_max_decoding_message_size as usize)
        .max_encoding_message_size(server.grpc_server_max_encoding_message_size as usize);
    let routes = tonic::service::Routes::new(service).into_axum_router().layer(introduction);

    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| _ = stream.set_nodelay(true));
    println!("The scheduler is at df://{external_host}:{port}");
    Ok(axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await?)
}

async fn introduce(State(executors): State<ExecutorManager>, request: Request, next: Next) -> Response {
    let is_asked = request.headers().contains_key(VERSION_HEADER);
    let mut response = next.run(request).await;
    if is_asked && let Ok(version) = HeaderValue::try_from(version()) {
        response.headers_mut().insert(VERSION_HEADER, version);
        response.headers_mut().insert(CORES_HEADER, live_cores(&executors).await.into());
    }
    response
}

async fn live_cores(executors: &ExecutorManager) -> u32 {
    let is_active = |id: &str| {
        let status = executors.get_executor_hearbeat(id).and_then(|heartbeat| heartbeat.status?.status);
        matches!(status, Some(Status::Active(_)))
    };
    let all = executors.get_executors_state().await.unwrap_or_default();
    all.iter()
        .filter(|(executor, ..)| is_active(&executor.id))
        .map(|(executor, ..)| executor.specification.vcores)
        .sum()
}
