//! Throughput with a round-trip time of 1 ms to Postgres, which a local proxy adds.

use std::time::Duration;

use anyhow::{Context, Result};
use hooks_dispatch::Dispatcher;
use hooks_postgres::PostgresStore;
use hooks_test_support::store_fixture::StoreKind;
use hooks_test_support::tcp_proxy::TcpProxy;
use url::Url;

use crate::report::Measurements;
use crate::sender::BenchFixture;
use crate::storage::Storage;
use crate::workload::Workload;

const ONE_WAY_DELAY: Duration = Duration::from_micros(500);

pub(crate) async fn run(store_kind: StoreKind, workload: Workload) -> Result<Measurements> {
    let storage = Storage::create(store_kind).await?;
    let mut url = Url::parse(&storage.location())?;
    let server = url.socket_addrs(|| Some(5432))?.pop().context("the server has no address")?;
    url.set_host(Some("127.0.0.1"))?;
    let proxy = TcpProxy::start(server, ONE_WAY_DELAY)?;
    url.set_port(Some(proxy.port())).ok().context("the URL takes no port")?;
    let builder = Dispatcher::builder(PostgresStore::connect(url.as_str()).await?);
    BenchFixture::with_dispatcher(storage.configure(builder)?.build().await?, storage, workload)
        .await?
        .measure_throughput()
        .await
}
