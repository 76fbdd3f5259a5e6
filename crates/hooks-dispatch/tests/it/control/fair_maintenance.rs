//! Background work takes turns between tenants.

use hooks_dispatch::{ManualClock, Repair, Seek, TaskStatus};

use super::*;
use crate::call_gate::CallGate;

test_every_store!(
    a_tenant_with_many_repairs_gets_one_turn,
    a_long_erasure_delays_no_other,
    an_outbox_backlog_delays_no_other_tenant,
);

/// Returns a node without a worker, whose clock agrees with that of a new `TestKit`.
async fn build_publisher(backend: &Backend) -> Dispatcher {
    backend.create_builder().clock(ManualClock::new()).build().await.unwrap()
}

async fn a_tenant_with_many_repairs_gets_one_turn(backend: Backend) {
    let node = build_publisher(&backend).await;
    let mut tenants = Vec::new();
    for (uid, task_count) in [("noisy", 10), ("quiet", 1)] {
        let tenant = node.tenant(uid);
        tenant.ensure_tenant().await.unwrap();
        tenant.publish(create_numbered_event(0)).await.unwrap();
        let endpoint = register_endpoint(&tenant, configure_endpoint(uid)).await;
        for _ in 0..task_count {
            tenant.repair(endpoint, Repair::replay(None)).await.unwrap();
        }
        tenants.push(tenant);
    }
    let count_finished = async |tenant: &Dispatcher| {
        let tasks = tenant.tasks(Seek::oldest(99)).await.unwrap();
        tasks.iter().filter(|task| task.status == TaskStatus::Finished).count()
    };
    let (builder, gate) = CallGate::install(&backend, "list_endpoint_deliveries");
    gate.set_stalling(true);
    gate.release_calls(2);
    let kit = TestKit::with(builder).await.unwrap();
    gate.wait_for_stalls(3).await;
    assert_eq!([count_finished(&tenants[0]).await, count_finished(&tenants[1]).await], [1, 1]);
    gate.open();
    kit.run_until_idle().await;
    assert_eq!(count_finished(&tenants[0]).await, 10);
}

async fn a_long_erasure_delays_no_other(backend: Backend) {
    let node = build_publisher(&backend).await;
    let mut tenants = Vec::new();
    // A batch of an erasure ends at 4 MiB of payloads.
    for (uid, event_count, payload_bytes) in [("large", 5, 1 << 20), ("small", 1, 1)] {
        let tenant = node.tenant(uid);
        tenant.ensure_tenant().await.unwrap();
        let event = Event::new("a", vec![0; payload_bytes]);
        assert!(tenant.publish_all(vec![event; event_count]).await.iter().all(Result::is_ok));
        tenants.push(tenant.erase_tenant().await.unwrap());
    }
    let count_events = async |index: usize| {
        backend.store.list_event_ids(tenants[index], Seek::oldest(9)).await.unwrap().len()
    };
    let (builder, gate) = CallGate::install(&backend, "remove_tenant_documents");
    gate.set_stalling(true);
    gate.release_calls(2);
    let kit = TestKit::with(builder).await.unwrap();
    gate.wait_for_stalls(3).await;
    assert_eq!([count_events(0).await, count_events(1).await], [1, 0]);
    gate.open();
    kit.run_until_idle().await;
    assert_eq!(count_events(0).await, 0);
}

async fn an_outbox_backlog_delays_no_other_tenant(backend: Backend) {
    let node = build_publisher(&backend).await;
    let outbox = backend.store.outbox().unwrap();
    for uid in ["quiet", "noisy"] {
        register_endpoint(&node.tenant(uid), configure_endpoint(uid).ordered()).await;
    }
    let mut expected = Vec::new();
    // Four events of the noisy tenant fill a page.
    for (uid, event_count, padding_bytes) in [("noisy", 24, 256 << 10), ("quiet", 3, 0)] {
        for number in 0..event_count {
            let event = Event::new("a", format!("{number}{}", " ".repeat(padding_bytes)));
            outbox.write_outbox(&uid.into(), &event).await.unwrap().unwrap();
            expected.push((uid.to_owned(), number.to_string()));
        }
    }
    let (builder, gate) = CallGate::install(&backend, "read_outbox");
    gate.set_stalling(true);
    gate.release_calls(1);
    let kit = TestKit::with(builder.retention(Duration::MAX)).await.unwrap();
    gate.wait_for_stalls(2).await;
    let remaining = outbox.read_outbox(99, usize::MAX).await.unwrap();
    assert_eq!(remaining.len(), 16, "one page and one sweep have been relayed");
    assert!(remaining.iter().all(|stored| stored.event.payload.len() > 256 << 10));

    gate.open();
    kit.run_until_idle().await;
    let describe = |sent: &Sent| {
        (get_host(sent).to_owned(), str::from_utf8(&sent.body).unwrap().trim().to_owned())
    };
    let mut sent = Vec::from_iter(kit.transport.sent().iter().map(describe));
    sent.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(sent, expected);
}
