//! A dispatcher on a copy of a recorded store, at the time when the recording ended.

use std::time::Duration;

use hooks_dispatch::testing::{ScriptedTransport, Sent};
use hooks_dispatch::{
    DeliveryId, Dispatcher, EndpointId, EventId, ManualClock, MasterKey, Store, Timestamp,
};
use hooks_postgres::PostgresStore;
use hooks_postgres::testing::TestDatabase;
use hooks_sqlite::SqliteStore;
use hooks_stream::Streams;
use hooks_test_support::store_fixture::{StoreKind, TempStorage};

pub(crate) const SECRET: &str = "whsec_AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=";
/// The secret of the endpoint `native`, which replaced [`SECRET`].
pub(crate) const ROTATED_SECRET: &str = "whsec_AgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgI=";
pub(crate) const ONE_BYTE_SECRET: &str = "whsec_eA==";
pub(crate) const PRIVATE_KEY: &str = "whsk_AwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwM=";
pub(crate) const PUBLIC_KEY: &str = "whpk_7UkoxijRwsbq6QM4kFmVYSlZJzpcY/k2NsFGFKyHN9E=";

/// The time `seconds` after the recording began, at 2027-01-08T12:00:00Z.
pub(crate) fn to_timestamp(seconds: u64) -> Timestamp {
    Timestamp::from_micros(1_799_409_600_000_000) + Duration::from_secs(seconds)
}

/// The random values that differ between the two recordings.
pub(crate) struct RecordedIds {
    pub(crate) acme_tenant: &'static str,
    pub(crate) removed_endpoint: &'static str,
    pub(crate) task: &'static str,
    pub(crate) portal_token: &'static str,
}

const SQLITE_IDS: RecordedIds = RecordedIds {
    acme_tenant: "ten_38nl5e3008t32",
    removed_endpoint: "ep_38nl5e300uhp0",
    task: "tsk_06hfabaul000059547o9gld4r0",
    portal_token: "ten_38nl5e3008t32-obsarnobjvskm43djk5lbog5hre88l63q9oqq1uv",
};

const POSTGRES_IDS: RecordedIds = RecordedIds {
    acme_tenant: "ten_38nl5e30032uu",
    removed_endpoint: "ep_38nl5e300nmo4",
    task: "tsk_06hfabaul0001jqn0f9j36sku0",
    portal_token: "ten_38nl5e30032uu-8a5no2d56r4u23lm6svf5rhagn9s14njmfaej86p",
};

pub(crate) struct Fixture {
    pub(crate) acme: Dispatcher,
    pub(crate) globex: Dispatcher,
    pub(crate) streams: Streams,
    pub(crate) clock: ManualClock,
    pub(crate) ids: RecordedIds,
    transport: ScriptedTransport,
    /// Deletes the copy when dropped.
    _storage: TempStorage,
}

impl Fixture {
    pub(crate) async fn open_sqlite() -> Self {
        let storage = TempStorage::create(StoreKind::Sqlite).await.unwrap();
        std::fs::write(storage.location(), include_bytes!("v0.1/sqlite.db")).unwrap();
        Self::new(SqliteStore::open(storage.location()).await.unwrap(), SQLITE_IDS, storage).await
    }

    pub(crate) async fn open_postgres() -> Self {
        let database = TestDatabase::create().await;
        database.execute(include_str!("v0.1/postgres.sql")).await.unwrap();
        let store = PostgresStore::connect(database.url()).await.unwrap();
        Self::new(store, POSTGRES_IDS, TempStorage::Postgres(database)).await
    }

    async fn new(store: impl Store + Clone, ids: RecordedIds, storage: TempStorage) -> Self {
        let clock = ManualClock::at(to_timestamp(121));
        let transport = ScriptedTransport::new(clock.clone());
        let dispatcher = Dispatcher::builder(store.clone())
            .master_key(MasterKey::from([7; 32]))
            .clock(clock.clone())
            .transport(transport.clone())
            .build()
            .await
            .unwrap();
        Self {
            acme: dispatcher.existing_tenant("acme"),
            globex: dispatcher.existing_tenant("globex"),
            streams: Streams::new(store).clock(clock.clone()),
            clock,
            ids,
            transport,
            _storage: storage,
        }
    }

    /// Runs a worker for `seconds`, and returns its requests, which all get a 200.
    pub(crate) async fn run_worker(&self, seconds: u64) -> Vec<Sent> {
        let worker = self.acme.start_worker();
        self.transport.run_for(&[&worker], Duration::from_secs(seconds)).await;
        worker.shutdown(Duration::from_secs(10)).await;
        self.transport.take_sent()
    }

    /// The id of the endpoint of `acme` that has this uid.
    pub(crate) async fn find_endpoint(&self, uid: &str) -> EndpointId {
        self.acme.find_endpoint(uid).await.unwrap().expect(uid)
    }

    /// The id of the event of `acme` that has this uid.
    pub(crate) async fn find_event(&self, uid: &str) -> EventId {
        self.acme.find_event(uid).await.unwrap().expect(uid)
    }

    pub(crate) async fn find_delivery(&self, event_uid: &str, endpoint_uid: &str) -> DeliveryId {
        let event = self.find_event(event_uid).await;
        DeliveryId { event, endpoint: self.find_endpoint(endpoint_uid).await }
    }

    /// Asserts `[unfinished, delivered, failed]` for each endpoint uid, and its backlog.
    pub(crate) async fn assert_counts(&self, expected_counts: &[(&str, [u64; 3])]) {
        for &(uid, expected) in expected_counts {
            let endpoint = self.find_endpoint(uid).await;
            let counts = self.acme.count_deliveries(endpoint, Timestamp::MIN..Timestamp::MAX);
            let counts = counts.await.unwrap();
            let actual = [counts.unfinished, counts.delivered, counts.failed];
            assert_eq!(actual, expected, "counts of {uid}");
            let backlog = self.acme.backlog(endpoint).await.unwrap();
            assert_eq!(backlog.unfinished, expected[0], "backlog of {uid}");
        }
    }

    /// The number of unfinished deliveries of all tenants.
    pub(crate) async fn count_unfinished(&self) -> u64 {
        self.acme.operator().backlog().await.unwrap().unfinished
    }
}
