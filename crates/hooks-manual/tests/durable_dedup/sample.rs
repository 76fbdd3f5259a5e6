use hooks_verify::dedup::{BatchStatus, DeliveryKey, Seen, Status};
use hooks_verify::{Verifier, VerifyLayer};
use sqlx::{PgPool, Postgres, Transaction};

const CREATE_TABLE: &str = "create table if not exists seen_webhooks
    (key text primary key, seen_at timestamptz not null default now())";
// One order for all requests, so that two batches cannot deadlock.
const INSERT_KEYS: &str = "insert into seen_webhooks (key) select unnest($1::text[]) order by 1
    on conflict do nothing returning key";

pub(crate) struct PostgresSeen(PgPool);

impl Seen for PostgresSeen {
    // Rolled back if the handler fails or the process dies.
    type Claim = Transaction<'static, Postgres>;
    type Error = sqlx::Error;

    async fn claim(&self, key: DeliveryKey) -> sqlx::Result<Status<Self::Claim>> {
        Ok(self.claim_batch(key, &[]).await?.map(|(claim, _)| claim))
    }

    async fn claim_batch(
        &self,
        key: DeliveryKey,
        event_keys: &[DeliveryKey],
    ) -> sqlx::Result<BatchStatus<Self::Claim>> {
        let keys: Vec<_> = event_keys.iter().chain([&key]).map(ToString::to_string).collect();
        let mut transaction = self.0.begin().await?;
        let insert = sqlx::query_scalar(INSERT_KEYS).bind(keys);
        let inserted: Vec<String> = insert.fetch_all(&mut *transaction).await?;
        let is_new = |key: &DeliveryKey| inserted.contains(&key.to_string());
        if !is_new(&key) {
            return Ok(Status::Done);
        }
        Ok(Status::New((transaction, event_keys.iter().copied().filter(is_new).collect())))
    }

    async fn complete(&self, claim: Self::Claim) -> sqlx::Result<()> {
        claim.commit().await
    }
}

pub(crate) async fn build_layer(
    verifier: Verifier,
    database_url: &str,
) -> sqlx::Result<VerifyLayer<PostgresSeen>> {
    let pool = PgPool::connect(database_url).await?;
    sqlx::query(CREATE_TABLE).execute(&pool).await?;
    Ok(VerifyLayer::new(verifier).dedup(PostgresSeen(pool)))
}
