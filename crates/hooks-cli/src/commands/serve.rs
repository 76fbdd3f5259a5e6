//! `hooks serve`

mod banner;
mod credentials;
mod delivery;
mod demo;
mod limits;
mod logging;
mod role;
mod shutdown;
mod signals;
mod storage;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use clap::builder::BoolishValueParser;
use futures_util::{FutureExt, future};
use hooks_dispatch::{Builder, Dispatcher, HttpTransport, KeyStatus, Policy};
use hooks_portal::Portal;
use hooks_server::{AdminToken, ConnectionLimits, Metrics, Server, Settings};
use tokio::net::{TcpListener, TcpSocket};

use self::banner::Banner;
use self::credentials::{CredentialOptions, MasterKeys};
use self::delivery::{DeliveryOptions, format_retention};
use self::demo::Demo;
use self::limits::LimitOptions;
use self::logging::LogOptions;
use self::role::NodeRole;
use self::shutdown::{stop_worker, wait_for_worker_failure};
use self::signals::ShutdownSignals;
use self::storage::StoreOptions;
use crate::options::{NetworkOptions, StoreLocation};

/// Not `Debug`, since it holds secrets.
#[derive(clap::Args)]
pub(crate) struct ServeArgs {
    /// The address to listen on; port 0 picks a free one
    #[arg(long, env = "HOOKS_LISTEN", value_name = "IP:PORT", default_value = "127.0.0.1:8071")]
    listen: SocketAddr,

    /// Where clients and browsers reach the server [default: the listen address]
    #[arg(long, env = "HOOKS_PUBLIC_URL", value_name = "URL")]
    public_url: Option<String>,

    /// Let pages at this origin show the portal in a frame; may be repeated
    #[arg(long, env = "HOOKS_PORTAL_FRAME_ORIGIN", value_name = "ORIGIN", value_delimiter = ',')]
    portal_frame_origin: Vec<String>,

    /// Also serve health, readiness and metrics here, with no token
    #[arg(long, env = "HOOKS_PROBES_LISTEN", value_name = "IP:PORT")]
    probes_listen: Option<SocketAddr>,

    /// What this process does
    #[arg(long, env = "HOOKS_ROLE", default_value = "all", ignore_case = true)]
    role: NodeRole,

    /// How long API requests and deliveries in progress may continue after SIGTERM
    #[arg(long, env = "HOOKS_DRAIN", value_name = "DURATION", default_value = "20s", value_parser = humantime::parse_duration)]
    drain: Duration,

    /// Run on an in-memory store, with a sample application, local receivers and some traffic
    #[arg(long, env = "HOOKS_DEMO", value_parser = BoolishValueParser::new())]
    demo: bool,

    #[command(flatten)]
    store: StoreOptions,
    #[command(flatten)]
    credentials: CredentialOptions,
    #[command(flatten)]
    delivery: DeliveryOptions,
    #[command(flatten)]
    limits: LimitOptions,
    #[command(flatten)]
    network: NetworkOptions,
    #[command(flatten)]
    log: LogOptions,
}

impl ServeArgs {
    pub(super) async fn run(self) -> Result<ExitCode> {
        self.log.install();
        // Raised first, since the dispatcher and its transport derive their limits from it.
        let file_limit =
            rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the file limit")?;
        let location = self.store.parse_location(self.demo)?;
        ensure!(
            self.role == NodeRole::All || !matches!(location, StoreLocation::Memory),
            "--role needs a store that other processes can share"
        );
        let listener = bind_listener(self.listen)?;
        let probes = self.probes_listen.map(bind_listener).transpose()?;
        let address = listener.local_addr()?;

        self.credentials.check_secrets_directory(&location, self.role)?;
        let mut token = self.credentials.load_token(&location, self.role)?;
        let settings = self.build_settings(token.admin.clone(), address)?;
        let demo = if self.demo { Some(Demo::bind().await?) } else { None };
        let transport = self.network.build_transport(&[])?;
        let keys = self.credentials.load_keys(&location)?;
        let (builder, store) = self.store.open(&location).await?;

        // A block, so that the store is closed after an error too.
        let result: Result<ExitCode> = async {
            let dispatcher = self.build_dispatcher(builder, transport, keys, demo.as_ref()).await?;
            token.keep_new_file();
            let server = Server::new(dispatcher, settings);
            let portal = self.build_portal(&server)?;

            let mut banner = Banner::new(address, &location, self.role, token.file.as_deref());
            banner
                .add_row("retention", format_retention(server.dispatcher().get_retention().await?));
            if self.role != NodeRole::Worker {
                banner.add_row("portal", portal.url());
            }
            if let Some(probes) = &probes {
                banner.add_row("probes", format!("http://{}/api/v1/ready", probes.local_addr()?));
            }
            if let Some(path) = self.credentials.get_generated_key_path(&location) {
                banner.add_row("master key", format!("{} (keep a copy elsewhere)", path.display()));
            }
            match demo {
                Some(demo) => demo.start(&server, &portal, &mut banner).await?,
                None => banner.suggest_first_steps(),
            }
            let signals = ShutdownSignals::listen()?;
            banner.print()?;
            let mut routers = vec![(listener, self.build_router(&server, &portal))];
            if let Some(listener) = probes {
                routers.push((listener, server.probes()));
            }
            Ok(self.serve(&server, routers, self.compute_limits(file_limit), signals).await)
        }
        .await;
        if let Err(error) = store.close().await {
            tracing::error!(%error, "the store was not closed cleanly");
            return result.map(|_| ExitCode::FAILURE);
        }
        result
    }

    /// Builds the routes that `--listen` serves.
    fn build_router(&self, server: &Server, portal: &Portal) -> Router {
        match self.role {
            NodeRole::All | NodeRole::Api => server.router().merge(portal.router()),
            NodeRole::Worker => server.probes(),
        }
    }

    fn build_portal(&self, server: &Server) -> Result<Portal> {
        let mut portal = Portal::new(server.clone(), "/portal")?;
        for origin in &self.portal_frame_origin {
            portal = portal.allow_framing_by(origin).context("--portal-frame-origin")?;
        }
        Ok(portal)
    }

    fn build_settings(&self, token: AdminToken, address: SocketAddr) -> Result<Settings> {
        let public_url =
            self.public_url.clone().unwrap_or_else(|| banner::format_local_url(address));
        let mut settings = Settings::new(token, &public_url).context("--public-url")?;
        // Endpoints follow the dispatcher's policy, so that a new --retry-schedule reaches them all.
        settings.endpoint_policy = None;
        settings.body_limit =
            settings.body_limit.max(self.delivery.payload_limit.saturating_mul(2));
        if self.role == NodeRole::Api {
            // An API node has no worker, so stalled deliveries do not make it unready.
            settings.stall_limit = None;
        }
        self.limits.configure_server(&mut settings);
        settings.metrics = Some(Metrics::install()?);
        Ok(settings)
    }

    async fn build_dispatcher(
        &self,
        builder: Builder,
        transport: HttpTransport,
        keys: MasterKeys,
        demo: Option<&Demo>,
    ) -> Result<Dispatcher> {
        let builder = match demo {
            Some(demo) => demo.configure(builder, transport)?,
            None => builder.policy(Policy::standard()).transport(transport),
        };
        let builder = self.limits.configure_dispatcher(self.delivery.configure(builder));
        let dispatcher = keys.build_dispatcher(builder).await?;
        if self.credentials.has_old_keys() {
            tokio::spawn(log_key_status(dispatcher.clone()));
        }
        Ok(dispatcher)
    }

    /// Gives API connections an eighth of `file_limit`. Deliveries in flight may use half of it,
    /// and idle connections to receivers a quarter.
    fn compute_limits(&self, file_limit: u64) -> ConnectionLimits {
        let mut limits = ConnectionLimits::default();
        limits.connections =
            limits.connections.min((file_limit / 8).try_into().unwrap_or(usize::MAX));
        limits.drain = self.drain;
        limits
    }

    /// Serves until a signal arrives or the worker fails, then drains. Another signal ends the
    /// drain.
    async fn serve(
        &self,
        server: &Server,
        routers: Vec<(TcpListener, Router)>,
        limits: ConnectionLimits,
        mut signals: ShutdownSignals,
    ) -> ExitCode {
        let _chores = server.start_chores();
        let worker = (self.role != NodeRole::Api).then(|| server.dispatcher().start_worker());
        let (stop_sender, stop_signal) = tokio::sync::oneshot::channel::<()>();
        let stop_signal = stop_signal.map(drop).shared();
        let listeners = routers.into_iter().map(|(listener, router)| {
            tokio::spawn(hooks_server::serve(listener, router, limits, stop_signal.clone()))
        });
        let listeners = future::join_all(listeners);

        let mut is_success = tokio::select! {
            () = signals.next() => true,
            // Otherwise this node would go on accepting messages that it never delivers.
            reason = wait_for_worker_failure(worker.as_ref()) => {
                tracing::error!(%reason, "the worker has stopped, so the server exits");
                false
            }
        };
        tracing::info!("stopping: requests in progress have {:?} to finish", self.drain);
        drop(stop_sender);
        tokio::select! {
            (_, all_saved) = future::join(listeners, stop_worker(worker, self.drain)) => {
                is_success &= all_saved;
                tracing::info!("stopped");
            }
            () = signals.next() => tracing::warn!("stopped at once: some may be sent again"),
        }
        if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

fn bind_listener(address: SocketAddr) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // Lets a restart rebind the port immediately. On Windows it would let two servers share
        // one.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        // The default backlog of 128 overflows when a pool of clients connects at once.
        socket.listen(4096)
    };
    bind().with_context(|| format!("cannot listen on {address}"))
}

/// Logs whether the old master keys are still needed, until they are not.
async fn log_key_status(dispatcher: Dispatcher) {
    if matches!(dispatcher.key_status().await, Ok(KeyStatus::AwaitingRotation)) {
        tracing::info!(
            "the store has never been sealed under one of the old keys: keep that key, and to \
             move the store to it, restart with it as --master-key"
        );
    }
    while !matches!(dispatcher.key_status().await, Ok(KeyStatus::Current)) {
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
    tracing::info!("the store is sealed under the master key alone, and needs no old key");
}
