//! Reaches a scheduler, and makes sure that it is one of ours and of this version.

use std::time::Duration;
use std::{fmt, io};

use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{GetJobStatusParams, job_status};
use datafusion::common::{exec_datafusion_err, exec_err, plan_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use tokio::net::TcpStream;
use tonic::transport::Channel;
use url::Url;

use super::key::Key;
use super::{MESSAGE_BYTES, version};
use crate::render::secrets::shown;

pub(super) const DEFAULT_PORT: u16 = 50050;

/// A request that has this header is answered with it, set to the scheduler's version, and with [`CORES_HEADER`].
pub(super) const VERSION_HEADER: &str = "tensql-version";

/// The cores of all the executors that are alive.
pub(super) const CORES_HEADER: &str = "tensql-cores";

/// How long a scheduler may take to connect, and then to answer for the first time.
const FIRST_PATIENCE: Duration = Duration::from_secs(4);

/// A scheduler's host and port.
#[derive(Debug, Clone)]
pub(super) struct Scheduler(String);

impl fmt::Display for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a scheduler says of the cluster, and of one job.
pub(super) struct Report {
    pub cores: usize,
    pub job: Option<job_status::Status>,
}

#[derive(Clone)]
pub(super) struct Connection {
    pub scheduler: Scheduler,
    pub client: SchedulerGrpcClient<Channel>,
    pub key: Key,
}

impl Scheduler {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let url = Url::parse(&format!("df://{}", text.split_once("://").map_or(text, |(_, rest)| rest))).ok();
        let scheme = text.split_once("://").map_or("df".to_owned(), |(scheme, _)| scheme.to_ascii_lowercase());
        let url = url.filter(|url| matches!(&*scheme, "df" | "http") && matches!(url.path(), "" | "/"));
        let address = url.and_then(|url| Some(format!("{}:{}", url.host()?, url.port().unwrap_or(DEFAULT_PORT))));
        address.map(Self).ok_or_else(|| {
            let text = if text.contains("://") { shown(text) } else { text.rsplit('@').next().unwrap_or(text).into() };
            plan_datafusion_err!("'{text}' is not a scheduler's address; write it as df://localhost:{DEFAULT_PORT}")
        })
    }

    /// Also gives the cores that the cluster has.
    pub async fn connect(&self) -> Result<(Connection, usize)> {
        let connect = async {
            let key = match Key::read() {
                Ok(key) => key,
                // A scheduler that has not started has not made the key either.
                Err(error) => {
                    return Err(TcpStream::connect(&self.0)
                        .await
                        .map_or_else(|down| self.unreachable(&down), |_| error));
                }
            };
            let endpoint = key.endpoint(&self.0).map_err(|error| self.unreachable(&error))?;
            let channel = endpoint.connect().await.map_err(|error| self.not_connected(&error, &key))?;
            let client = SchedulerGrpcClient::new(channel).max_decoding_message_size(MESSAGE_BYTES as usize);
            let mut connection = Connection { scheduler: self.clone(), client, key };
            let cores = connection.report("").await?.cores;
            Ok((connection, cores))
        };
        tokio::time::timeout(FIRST_PATIENCE, connect).await.unwrap_or_else(|_| {
            exec_err!("cannot reach a scheduler at {self}: no answer in {} seconds", FIRST_PATIENCE.as_secs())
        })
    }

    fn not_connected(&self, error: &(dyn std::error::Error + 'static), key: &Key) -> DataFusionError {
        let mut causes = std::iter::successors(Some(error), |error| error.source());
        // This is how TLS reports a stranger's certificate, and bytes that are not TLS.
        if causes.any(|cause| {
            cause.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::InvalidData)
        }) {
            return exec_datafusion_err!(
                "{self} has another key than {}, or is not a scheduler of tensql's of this version; copy the scheduler's key there",
                key.path.display()
            );
        }
        self.unreachable(error)
    }

    pub fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> DataFusionError {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        exec_datafusion_err!("cannot reach a scheduler at {self}: {cause}")
    }

    pub fn without_executors(&self) -> DataFusionError {
        exec_datafusion_err!("the scheduler at {self} has no executors; start one with `tensql executor`")
    }
}

impl Connection {
    pub async fn report(&mut self, job: &str) -> Result<Report> {
        let Self { scheduler, client, .. } = self;
        let mut request = tonic::Request::new(GetJobStatusParams { job_id: job.to_owned() });
        request.metadata_mut().insert(VERSION_HEADER, tonic::metadata::MetadataValue::from_static("?"));
        let (headers, answer) = match client.get_job_status(request).await {
            Ok(answer) => (answer.metadata().clone(), Ok(answer.into_inner())),
            Err(fault) if std::error::Error::source(&fault).is_some() => return Err(scheduler.unreachable(&fault)),
            Err(fault) => (fault.metadata().clone(), Err(fault)),
        };
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        match header(VERSION_HEADER) {
            None => return exec_err!("{scheduler} is not a scheduler of tensql's; start one with `tensql scheduler`"),
            Some(theirs) if theirs != version() => {
                return exec_err!(
                    "the scheduler at {scheduler} runs tensql {theirs}, and this is {}; a cluster and its clients need one version",
                    version()
                );
            }
            Some(_) => {}
        }
        let answer =
            answer.map_err(|fault| exec_datafusion_err!("the scheduler at {scheduler}: {}", fault.message()))?;
        let cores = header(CORES_HEADER).and_then(|cores| cores.parse().ok()).unwrap_or(0);
        Ok(Report { cores, job: answer.status.and_then(|job| job.status) })
    }
}
