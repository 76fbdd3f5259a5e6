//! The conformance suite: see [`conformance_tests!`](crate::conformance_tests).
//!
//! It checks only what the traits document. Sequence numbers may have gaps, lease updates may be in
//! any order, and a watermark may be below the first new delivery. It does not measure costs, and
//! cannot test whether a write survives a crash.

// The cases are public only for the macro, and their names describe them.
#![allow(missing_docs, missing_debug_implementations)]

#[doc(hidden)]
pub mod append;
#[doc(hidden)]
pub mod blocked_queues;
#[doc(hidden)]
pub mod catalog;
#[doc(hidden)]
pub mod counts;
#[doc(hidden)]
pub mod documents;
#[doc(hidden)]
pub mod event_log;
#[doc(hidden)]
pub mod history;
#[doc(hidden)]
pub mod leases;
#[doc(hidden)]
pub mod notifications;
#[doc(hidden)]
pub mod outbox;
#[doc(hidden)]
pub mod repair;
#[doc(hidden)]
pub mod retention;
#[doc(hidden)]
pub mod settle;
#[doc(hidden)]
pub mod staging;
#[doc(hidden)]
pub mod statistics;
#[doc(hidden)]
pub mod watermarks;

mod fixture;

use std::time::Duration;

use self::fixture::ConformanceFixture;
use crate::{Result, Store};

const CASE_TIMEOUT: Duration = Duration::from_secs(120);

/// The value that the caller creates for each case: a store, or a pair of a store and a guard, such
/// as a temporary directory, that is dropped after the store.
pub trait StoreUnderTest {
    /// Returns the store and its guard.
    fn into_parts(self) -> (impl Store, impl Sized);
}

impl<S: Store> StoreUnderTest for S {
    fn into_parts(self) -> (impl Store, impl Sized) {
        (self, ())
    }
}

impl<S: Store, Guard> StoreUnderTest for (S, Guard) {
    fn into_parts(self) -> (impl Store, impl Sized) {
        self
    }
}

#[doc(hidden)]
pub fn run_case(
    create_store: impl Future<Output: StoreUnderTest>,
    case: impl AsyncFnOnce(ConformanceFixture) -> Result<()>,
) {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(4).enable_all().build().expect("a runtime").block_on(async {
        let (store, _guard) = create_store.await.into_parts();
        let result = tokio::time::timeout(CASE_TIMEOUT, case(ConformanceFixture::new(store))).await;
        result.expect("the case timed out").expect("a store call failed");
    });
}

/// Defines the conformance tests for a store, in a module named `conformance`.
///
/// The `async` block runs once for each test, on a tokio runtime, and returns a new, empty
/// [`StoreUnderTest`](crate::testing::conformance::StoreUnderTest). Attributes before it are
/// applied to every test.
///
/// The tests of the four required traits always run. `capabilities` adds those of each optional
/// capability that it lists, and is omitted for a store with none. One test fails unless the list
/// has exactly the capabilities that the store offers.
///
/// ```
/// hooks_store::conformance_tests! {
///     #[ignore = "needs a server"]
///     async { hooks_store::MemoryStore::new() },
///     capabilities: [outbox, event_log, statistics, notifications]
/// }
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! conformance_tests {
    ($(#[$attribute:meta])* async $store:block $(, capabilities: [$($capability:ident),*])?) => {
        #[cfg(test)]
        async fn create_conformance_store() -> impl $crate::testing::conformance::StoreUnderTest $store

        #[cfg(test)]
        mod conformance {
            $crate::conformance_tests! { @suite [$(#[$attribute])*] $($($capability)*)? }
        }
    };
    (@suite $attributes:tt $($capability:ident)*) => {
        $crate::conformance_tests! { @test $attributes every_offered_capability_is_tested
            super::create_conformance_store(),
            async |fixture| fixture.assert_capabilities(&[$(stringify!($capability)),*])
        }
        $($crate::conformance_tests! { @capability $capability $attributes })*
        $crate::conformance_tests! { @modules $attributes
            catalog {
                an_empty_store_has_nothing
                records_round_trip
                every_write_increases_the_revision
                stale_writes_change_nothing
                a_tenant_uid_has_one_owner
                an_endpoint_uid_has_one_owner_in_its_tenant
                uids_are_compared_byte_for_byte
                one_of_many_racing_writes_wins
                snapshots_contain_the_changes
                a_bounded_snapshot_names_every_change
                endpoints_are_read_by_id_within_max_bytes
                a_snapshot_is_consistent
                writes_ignore_health
                removal_leaves_events_and_deliveries
            }
            documents {
                documents_round_trip
                a_revision_permits_one_write
                one_of_many_racing_puts_wins
                documents_are_paged_by_key
                a_kind_is_paged_across_tenants
                expired_documents_are_removed_in_batches
                tenant_documents_are_removed_in_batches
            }
            append {
                payloads_are_kept_byte_for_byte
                every_field_of_an_event_is_kept
                extreme_ids_and_times_are_kept
                empty_calls_do_nothing
                an_event_is_queued_for_exactly_its_endpoints
                sequence_numbers_increase_regardless_of_ids
                a_stale_event_is_rejected_without_affecting_others
                keys_and_uids_are_unique_across_calls
                keys_and_uids_are_unique_within_a_call
                racing_calls_store_each_key_and_uid_once
                a_cancelled_append_is_atomic
                queues_are_read_from_any_key_in_both_directions
            }
            watermarks {
                a_grant_reports_the_lowest_watermarks_once
                only_the_owner_gets_updates
                a_release_merges_with_unreported_watermarks
                lease_state_without_watermarks_is_deleted
                only_the_owner_can_release
                not_before_also_delays_new_deliveries
                transitions_do_not_change_watermarks
                an_invalidation_reaches_the_current_owner
                an_invalidation_resets_not_before
                a_release_does_not_undo_an_unreported_invalidation
                an_invalidation_makes_no_work_due
                a_removal_makes_work_due_at_once
                max_sequence_number_separates_earlier_from_later
                no_wake_up_is_lost_between_appends_and_releases
            }
            leases {
                the_earliest_due_are_granted_first
                new_work_lowers_the_due_time
                a_release_is_granted_again_unless_skipped
                a_sweep_takes_one_endpoint_from_each_tenant
                a_sweep_follows_the_oldest_and_respects_skip
                racing_workers_never_share_an_endpoint
                leaving_releases_leases_and_resets_watermarks
                a_worker_is_evicted_on_request_and_never_by_time
                a_worker_that_has_renewed_is_not_evicted
                a_fenced_call_evicts_no_worker
                workers_see_the_renewals_of_the_others
                a_due_time_from_beyond_the_clock_bound_is_reset
                a_new_epoch_fences_the_old
                a_new_epoch_reports_every_lease_again
            }
            settle {
                history_shows_every_delivery_state
                every_field_of_the_attempt_state_is_kept
                every_terminal_state_is_kept
                every_outcome_is_kept
                a_nul_in_an_outcome_does_not_fail_the_call
                requeued_deliveries_move_to_the_tail_in_order
                a_repeated_settlement_does_nothing
                a_settlement_applies_only_in_the_expected_state
                nothing_applies_without_the_lease
                health_persists_after_the_lease_state_is_deleted
                an_unavailable_health_increases_the_revision
                a_removed_endpoint_keeps_no_health
            }
            blocked_queues {
                a_delivery_keeps_the_hash_of_its_key
                each_key_has_its_own_queue
                settlements_move_the_head
                repairs_move_the_head
                a_blocked_event_is_not_pruned
                a_change_makes_a_blocked_endpoint_due
                a_racing_cancellation_leaves_a_head
            }
            staging {
                every_read_finds_what_was_just_appended
                every_change_finds_what_was_just_appended
                settling_one_delivery_leaves_the_others_of_its_event
                updates_report_the_unsettled_deliveries
                racing_workers_each_settle_their_part_of_the_same_events
            }
            retention {
                an_event_is_pruned_after_its_last_delivery_ends
                an_event_that_matched_nothing_ends_when_published
                nothing_is_left_of_a_pruned_event
                a_step_respects_its_budget_and_range
                pruning_one_tenant_keeps_the_others
                unfinished_deliveries_are_pruned_only_if_abandoned
                racing_pruners_remove_each_event_once
                erasing_cancels_unfinished_deliveries
            }
            repair {
                an_ended_delivery_is_reset_and_keeps_its_attempts
                a_delivery_in_old_history_can_be_requeued
                an_event_can_be_requeued_to_a_new_endpoint
                a_requeue_applies_only_in_the_expected_state
                a_waiting_delivery_gets_the_earlier_due_time
                one_of_many_racing_requeues_wins
                cancelling_ends_deliveries_and_invalidates_the_endpoint
                a_delivery_ends_once_when_cancelling_races_settling
                a_requeue_keeps_not_before
                a_requeue_that_races_pruning_keeps_its_event
            }
            counts {
                counts_are_exact_after_every_kind_of_write
            }
            history {
                tenants_and_endpoints_are_paged
                events_are_paged_by_id_not_by_append_order
                deliveries_are_paged_by_event_and_by_endpoint
                attempts_are_paged_in_every_scope
                events_are_summarised
                deliveries_are_paged_across_events
            }
        }
    };
    (@capability outbox $attributes:tt) => {
        $crate::conformance_tests! { @modules $attributes
            outbox {
                an_event_is_routed_as_it_was_written
                a_rejected_event_is_not_stored
                pages_are_in_order_and_bounded
                pages_by_tenant_have_the_first_events_of_each
                keys_are_shared_with_appends
                a_stale_event_remains_and_an_orphan_is_deleted
                racing_calls_write_and_route_each_event_once
            }
        }
    };
    (@capability event_log $attributes:tt) => {
        $crate::conformance_tests! { @modules $attributes
            event_log {
                entries_round_trip
                racing_batches_are_contiguous_and_leave_no_gap
                a_page_respects_its_start_aggregate_and_limits
                truncation_is_batched_and_reuses_no_sequence_number
                entries_commit_atomically_with_their_checkpoint
                events_commit_atomically_with_their_checkpoint
            }
        }
    };
    (@capability statistics $attributes:tt) => {
        $crate::conformance_tests! { @modules $attributes
            statistics {
                each_endpoint_with_work_has_one_queue_head
                failures_are_paged_by_end_time
                failing_endpoints_are_ranked
                racing_writes_are_all_counted
                settlements_that_apply_are_added_to_the_activity
                activity_is_removed_with_its_tenant
            }
        }
    };
    (@capability notifications $attributes:tt) => {
        $crate::conformance_tests! { @modules $attributes
            notifications {
                notifications_carry_the_sender_id
            }
        }
    };
    (@modules $attributes:tt $($module:ident { $($case:ident)* })*) => {
        $(mod $module {
            $($crate::conformance_tests! { @test $attributes $case
                super::super::create_conformance_store(),
                $crate::testing::conformance::$module::$case
            })*
        })*
    };
    (@test [$($attributes:tt)*] $name:ident $store:expr, $case:expr) => {
        #[test]
        $($attributes)*
        fn $name() {
            $crate::testing::conformance::run_case($store, $case);
        }
    };
}
