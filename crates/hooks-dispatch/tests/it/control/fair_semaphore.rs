//! The semaphore that shares memory, store reads and CPU time between tenants.

use futures_util::FutureExt;
use hooks_dispatch::{Dispatcher, FairSemaphore, MemoryStore, ShareKey};

#[test]
fn keys_take_turns_and_the_calls_of_one_key_keep_their_order() {
    let semaphore = FairSemaphore::new(1);
    let mut permit = semaphore.try_acquire(ShareKey::new("noisy"), 1);
    let mut calls = Vec::new();
    for (name, key) in [("first", "noisy"), ("second", "noisy"), ("other", "quiet")] {
        let mut call = semaphore.acquire(ShareKey::new(key), 1).boxed();
        assert!((&mut call).now_or_never().is_none());
        calls.push((name, call));
    }
    let mut order = Vec::new();
    while permit.take().is_some() {
        calls.retain_mut(|(name, call)| {
            let Some(granted) = call.now_or_never() else { return true };
            permit = Some(granted);
            order.push(*name);
            false
        });
    }
    assert_eq!(order, ["first", "other", "second"]);
    assert_eq!(semaphore.used(), 0);
}

#[test]
fn a_cancelled_call_holds_nothing_whether_or_not_it_was_granted() {
    for is_granted in [false, true] {
        let semaphore = FairSemaphore::new(16);
        let key = ShareKey::new("tenant");
        let mut permit = semaphore.try_acquire(key, 10).unwrap();
        let mut large = semaphore.acquire(key, 10).boxed();
        let mut small = semaphore.acquire(key, 4).boxed();
        assert!((&mut large).now_or_never().is_none());
        assert!((&mut small).now_or_never().is_none());
        if is_granted {
            permit.resize(1);
        }
        drop(large);
        let _small = small.now_or_never().expect("the call behind it is granted");
        assert_eq!(semaphore.used(), permit.amount() + 4);
    }
}

#[test]
fn only_resize_grows_a_permit_beyond_its_share() {
    let semaphore = FairSemaphore::new(16);
    let mut permit = semaphore.try_acquire(ShareKey::new("tenant"), 1).unwrap();
    assert!(permit.try_resize(14));
    assert!(!permit.try_resize(15));
    permit.resize(20);
    assert_eq!(semaphore.used(), 20);
    assert!(permit.try_resize(2));
    assert_eq!(semaphore.used(), 2);
}

#[tokio::test]
async fn a_budget_must_hold_several_payloads() {
    let create_builder = || Dispatcher::builder(MemoryStore::new()).payload_limit(64 << 20);
    let error = create_builder().memory_budget(512 << 20).build().await.unwrap_err();
    assert!(error.to_string().contains("16 times the payload limit"), "{error}");
    let dispatcher = create_builder().build().await.unwrap();
    assert_eq!(dispatcher.resources().call_memory().capacity(), 384 << 20);
}
