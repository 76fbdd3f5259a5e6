//! The operations of a script. Ids and names are few, so that operations collide.

use proptest::collection::vec;
use proptest::option::{of, weighted};
use proptest::prelude::{Just, Strategy, any as arbitrary, prop_oneof};

const ENDPOINTS: std::ops::Range<i64> = 0..6;

/// Endpoints 0 and 1 belong to tenant 1, and so on.
pub(super) fn get_tenant_id(endpoint: i64) -> i64 {
    endpoint / 2 + 1
}

#[derive(Clone, Debug)]
pub(super) enum Operation {
    PutTenant {
        tenant: i64,
        uid: Option<u8>,
        stale: bool,
    },
    RemoveTenant(i64),
    PutEndpoint {
        endpoint: i64,
        uid: Option<u8>,
        stale: bool,
    },
    RemoveEndpoint(i64),
    Append(Vec<NewEvent>),
    /// Enough events for a store that indexes in bulk to do so.
    AppendBulk,
    Wait {
        seconds: u64,
    },
    /// Leaves, and joins under a new id.
    Restart {
        worker: usize,
    },
    Lease(LeasePlan),
    Settle {
        worker: usize,
        endpoint: i64,
        plans: Vec<SettlementPlan>,
        unavailable: Option<bool>,
    },
    /// Reads everything about an endpoint and its tenant.
    ReadAll {
        endpoint: i64,
        known: i64,
        newest_first: bool,
        limit: usize,
    },
}

#[derive(Clone, Debug)]
pub(super) struct NewEvent {
    pub(super) endpoint: i64,
    pub(super) fan_out: usize,
    pub(super) key: Option<u8>,
    pub(super) uid: Option<u8>,
    pub(super) delay: Option<u64>,
    pub(super) stale: bool,
}

#[derive(Clone, Debug)]
pub(super) struct LeasePlan {
    pub(super) worker: usize,
    pub(super) renew: bool,
    pub(super) new_epoch: bool,
    /// An endpoint, whether work is left undone, and the seconds until `not_before`.
    pub(super) release: Option<(i64, bool, u64)>,
    pub(super) skip: Option<i64>,
    pub(super) oldest: usize,
    pub(super) sweep: Option<(i64, usize)>,
}

/// What to do with the next unfinished delivery.
#[derive(Clone, Debug)]
pub(super) struct SettlementPlan {
    pub(super) step: TransitionPlan,
    pub(super) status: Option<u16>,
    pub(super) stale: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum TransitionPlan {
    KeepPosition,
    Reschedule(u64),
    Requeue,
    Finish(i16),
}

/// The contract does not specify which of several endpoints that are equally due comes first.
/// SQLite happens to break ties as the memory store does, so it can be given partial claims as
/// well.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ClaimMode {
    AllOrNone,
    Any,
}

pub(super) fn list_setup_operations() -> impl Iterator<Item = Operation> {
    let uid = None;
    let stale = false;
    let tenants = (1..=3).map(move |tenant| Operation::PutTenant { tenant, uid, stale });
    let endpoints = ENDPOINTS.map(move |endpoint| Operation::PutEndpoint { endpoint, uid, stale });
    tenants.chain(endpoints).chain([0, 1].map(|worker| Operation::Restart { worker }))
}

pub(super) fn list_final_operations() -> impl Iterator<Item = Operation> {
    ENDPOINTS.map(|endpoint| Operation::ReadAll {
        endpoint,
        known: 0,
        newest_first: true,
        limit: 200,
    })
}

pub(super) fn generate_operation(claims: ClaimMode) -> impl Strategy<Value = Operation> {
    use Operation::*;
    let flag = arbitrary::<bool>();
    let plans = vec(generate_settlement_plan(), 0..4);
    prop_oneof![
        6 => (1..=3_i64, generate_name(), generate_rare_flag()).prop_map(|(tenant, uid, stale)| PutTenant { tenant, uid, stale }),
        1 => (1..=3_i64).prop_map(RemoveTenant),
        14 => (ENDPOINTS, generate_name(), generate_rare_flag()).prop_map(|(endpoint, uid, stale)| PutEndpoint { endpoint, uid, stale }),
        3 => ENDPOINTS.prop_map(RemoveEndpoint),
        40 => vec(generate_event(), 1..5).prop_map(Append),
        1 => Just(AppendBulk),
        12 => (1..20_u64).prop_map(|seconds| Wait { seconds }),
        4 => (0..2_usize).prop_map(|worker| Restart { worker }),
        60 => generate_lease_plan(claims).prop_map(Lease),
        60 => (0..2_usize, ENDPOINTS, plans, weighted(0.2, flag)).prop_map(build_settle),
        10 => (ENDPOINTS, 0..4_i64, flag, 1..6_usize).prop_map(build_read_all),
    ]
}

fn build_settle(
    (worker, endpoint, plans, unavailable): (usize, i64, Vec<SettlementPlan>, Option<bool>),
) -> Operation {
    Operation::Settle { worker, endpoint, plans, unavailable }
}

fn build_read_all((endpoint, known, newest_first, limit): (i64, i64, bool, usize)) -> Operation {
    Operation::ReadAll { endpoint, known, newest_first, limit }
}

fn generate_name() -> impl Strategy<Value = Option<u8>> {
    weighted(0.3, 0..4_u8)
}

fn generate_rare_flag() -> impl Strategy<Value = bool> {
    proptest::bool::weighted(0.1)
}

fn generate_event() -> impl Strategy<Value = NewEvent> {
    (
        ENDPOINTS,
        0..3_usize,
        generate_name(),
        generate_name(),
        weighted(0.3, 0..30_u64),
        generate_rare_flag(),
    )
        .prop_map(|(endpoint, fan_out, key, uid, delay, stale)| NewEvent {
            endpoint,
            fan_out,
            key,
            uid,
            delay,
            stale,
        })
}

fn generate_lease_plan(claims: ClaimMode) -> impl Strategy<Value = LeasePlan> {
    let release = of((ENDPOINTS, arbitrary::<bool>(), 0..20_u64));
    let claim = (weighted(0.2, ENDPOINTS), 0..3_usize, of((0..3_i64, 1..4_usize)));
    (0..2_usize, arbitrary::<bool>(), generate_rare_flag(), release, claim).prop_map(
        move |(worker, renew, new_epoch, release, (skip, oldest, sweep))| {
            let (oldest, sweep) =
                if claims == ClaimMode::Any { (oldest, sweep) } else { (oldest * 100, None) };
            LeasePlan { worker, renew, new_epoch, release, skip, oldest, sweep }
        },
    )
}

fn generate_settlement_plan() -> impl Strategy<Value = SettlementPlan> {
    let wait = (0..30_u64).prop_map(TransitionPlan::Reschedule);
    let end = (0..3_i16).prop_map(TransitionPlan::Finish);
    let step = prop_oneof![1 => Just(TransitionPlan::KeepPosition), 2 => wait, 1 => Just(TransitionPlan::Requeue), 3 => end];
    let status = weighted(0.8, prop_oneof![Just(200), Just(500)]);
    (step, status, generate_rare_flag()).prop_map(|(step, status, stale)| SettlementPlan {
        step,
        status,
        stale,
    })
}
