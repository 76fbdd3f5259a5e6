//! The transformer: it turns a request into a call of `handler`, and applies the result.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use hooks_dispatch::{
    FairSemaphore, Method, TenantId, TransformContext, TransformError, Transformation, Transformer,
    UnsignedRequest, async_trait,
};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::pool::{MAX_FAST_PAYLOAD_BYTES, Pool, PoolKind, QueuedCall, RunResult, SlowTenants};
use crate::process::EngineCommand;
use crate::protocol::{Call, Changes, PayloadFormat};

/// Together with the longest run, this is within a dispatcher's default timeout.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(4);
/// Each queued call has a copy of its script and variables. Tenants share this much for them.
const MAX_QUEUED_BYTES: usize = 8 << 20;
/// A queued call counts as at least this size, which covers the usual URL and parameters.
const MIN_CALL_BYTES: usize = 4 << 10;

/// A [`Transformer`] whose [code](Transformation::code) is a JavaScript function `handler(webhook)`.
///
/// `webhook` has `method`, `url`, `payload`, `eventType`, `env` (the transformation's variables) and
/// `transformationsParams`. The function returns it, with `method`, `url`, `payload`, `headers` or
/// `cancel` changed. No process or thread starts before the first script runs.
pub struct JavaScript {
    fast_pool: Pool,
    slow_pool: Pool,
    slow_tenants: Arc<SlowTenants>,
    queue_memory: FairSemaphore,
}

/// The argument of `handler`, to which the engine adds `payload`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Webhook<'a> {
    method: &'a str,
    url: String,
    event_type: &'a str,
    env: &'a BTreeMap<String, String>,
    transformations_params: &'a RawValue,
}

impl JavaScript {
    /// Runs scripts in `program`, a path to `hooks-script-engine` or a name to find in `PATH`.
    pub fn new(program: impl Into<OsString>) -> Self {
        Self::with_args(program, [""; 0])
    }

    /// Runs scripts in `program`, which must call [`run_engine`](crate::run_engine) if it is given
    /// `args`.
    pub fn with_args(
        program: impl Into<OsString>,
        args: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        let args = args.into_iter().map(Into::into).collect();
        let command = EngineCommand { program: program.into(), args };
        let slow_tenants = Arc::<SlowTenants>::default();
        Self {
            fast_pool: Pool::new(PoolKind::Fast, command.clone(), slow_tenants.clone()),
            slow_pool: Pool::new(PoolKind::Slow, command, slow_tenants.clone()),
            slow_tenants,
            queue_memory: FairSemaphore::new(MAX_QUEUED_BYTES),
        }
    }

    /// Runs the script in the fast pool and, if it does not fit there, in the slow pool.
    async fn run_script(&self, run: &ScriptRun<'_>) -> Result<(Changes, Vec<u8>), TransformError> {
        let map_start_error = |error: io::Error| {
            if error.kind() == io::ErrorKind::ResourceBusy {
                return TransformError::Unavailable("the JavaScript engine is busy".into());
            }
            tracing::error!(%error, "the JavaScript engine's process cannot be started");
            TransformError::Unavailable("the JavaScript engine cannot be started".into())
        };
        let is_large =
            run.input.is_some_and(|(_, request)| request.body.len() > MAX_FAST_PAYLOAD_BYTES);
        if !is_large && !self.slow_tenants.contains(run.tenant) {
            match self.run_in_pool(&self.fast_pool, run).await.map_err(map_start_error)? {
                Err(error) if error.is_over_limit => {}
                result => return result.map_err(|error| TransformError::Failed(error.message)),
            }
        }
        let result = self.run_in_pool(&self.slow_pool, run).await.map_err(map_start_error)?;
        result.map_err(|error| TransformError::Failed(error.message))
    }

    /// Fails with `ResourceBusy` if the run does not start in time, so that it spends no attempt.
    async fn run_in_pool(&self, pool: &Pool, run: &ScriptRun<'_>) -> RunResult {
        let has_started = Arc::<AtomicBool>::default();
        let mut result = pin!(self.submit_run(pool, run, has_started.clone()));
        match timeout(QUEUE_TIMEOUT, &mut result).await {
            Ok(result) => result,
            Err(_) if has_started.load(Ordering::Relaxed) => result.await,
            Err(_) => Err(io::ErrorKind::ResourceBusy.into()),
        }
    }

    async fn submit_run(
        &self,
        pool: &Pool,
        run: &ScriptRun<'_>,
        has_started: Arc<AtomicBool>,
    ) -> RunResult {
        let max_body_bytes = run.input.map_or(0, |(context, _)| context.max_body_bytes);
        let code = &run.transformation.code;
        let estimated_bytes = code.len() + MIN_CALL_BYTES;
        let mut memory = self.queue_memory.acquire(run.tenant.into(), estimated_bytes).await;
        let head = {
            let webhook = run.input.map(encode_webhook).transpose()?;
            serde_json::to_vec(&Call {
                tenant: run.tenant.0,
                code: code.into(),
                limits: pool.kind().get_limits(),
                webhook: webhook.as_deref(),
                has_json_payload: run.input.is_some_and(|(_, request)| is_json(request)),
                max_body_bytes,
            })?
        };
        if head.len() > estimated_bytes {
            memory.resize(head.len());
        }
        let payload = run.input.map_or_else(Bytes::new, |(_, request)| request.body.clone());
        let (reply, result) = oneshot::channel();
        pool.submit(QueuedCall {
            tenant: run.tenant,
            head,
            payload,
            max_body_bytes,
            has_started,
            reply,
            _memory: memory,
        })?;
        result.await.map_err(io::Error::other)?
    }
}

struct ScriptRun<'a> {
    tenant: TenantId,
    transformation: &'a Transformation,
    /// `None` only loads the script.
    input: Option<(TransformContext<'a>, &'a UnsignedRequest)>,
}

#[async_trait]
impl Transformer for JavaScript {
    async fn transform(
        &self,
        context: TransformContext<'_>,
        request: UnsignedRequest,
    ) -> Result<Option<UnsignedRequest>, TransformError> {
        let run = ScriptRun {
            tenant: context.endpoint.tenant,
            transformation: context.transformation,
            input: Some((context, &request)),
        };
        let (changes, payload) = self.run_script(&run).await?;
        if changes.cancel { Ok(None) } else { apply_changes(request, changes, payload).map(Some) }
    }

    async fn check(
        &self,
        tenant: TenantId,
        transformation: &Transformation,
    ) -> Result<(), TransformError> {
        self.run_script(&ScriptRun { tenant, transformation, input: None }).await.map(drop)
    }
}

impl fmt::Debug for JavaScript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JavaScript").finish_non_exhaustive()
    }
}

fn encode_webhook(
    (context, request): (TransformContext<'_>, &UnsignedRequest),
) -> serde_json::Result<Box<RawValue>> {
    let event = &context.event.event;
    let params = event.transformation_params.as_deref().unwrap_or("{}");
    serde_json::value::to_raw_value(&Webhook {
        method: request.method.as_str(),
        url: request.url.to_string(),
        event_type: &event.event_type,
        env: &context.transformation.variables,
        transformations_params: serde_json::from_str(params)?,
    })
}

fn is_json(request: &UnsignedRequest) -> bool {
    request.content_type.to_ascii_lowercase().contains("json")
}

fn apply_changes(
    mut request: UnsignedRequest,
    changes: Changes,
    payload: Vec<u8>,
) -> Result<UnsignedRequest, TransformError> {
    if let Some(method) = changes.method {
        request.method = Method::try_from(&*method.to_ascii_uppercase())
            .map_err(|_| TransformError::Failed("`method` must be POST, PUT or PATCH".into()))?;
    }
    if let Some(url) = changes.url
        && url != request.url.expose()
    {
        request.url = url.parse()?;
    }
    if let Some(format) = changes.payload_format {
        request.body = payload.into();
        if format == PayloadFormat::Json && !is_json(&request) {
            request.content_type = "application/json".into();
        }
    }
    for (name, value) in changes.headers {
        if name.eq_ignore_ascii_case("content-type") {
            request.content_type = value.into();
        } else {
            request.headers.set(&name, &value)?;
        }
    }
    Ok(request)
}
