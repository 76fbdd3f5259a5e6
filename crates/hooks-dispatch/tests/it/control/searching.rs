//! Paginated search of events and deliveries.

use hooks_dispatch::{DeliveryStatus, Filter, Page, Seek};

use super::*;

test_every_store!(
    a_sparse_search_returns_short_pages_and_misses_nothing,
    a_tenants_deliveries_are_paged_across_events_and_endpoints,
    a_page_of_events_is_bounded_in_payload_bytes,
);

/// Returns the items of every page from `first` on, and the page count.
async fn collect_pages<T, Id: Copy + Ord>(
    first: Seek<Id>,
    search: impl AsyncFn(Seek<Id>) -> hooks_dispatch::Result<Page<T, Id>>,
) -> (Vec<T>, usize) {
    let mut found = Vec::new();
    let mut pages = 0;
    let mut next = Some(first);
    while let Some(seek) = next {
        let page = search(seek).await.unwrap();
        assert!(page.items.len() <= seek.limit);
        found.extend(page.items);
        (pages, next) = (pages + 1, page.resume.map(|last| seek.past(last)));
    }
    (found, pages)
}

async fn a_sparse_search_returns_short_pages_and_misses_nothing(backend: Backend) {
    let kit = create_kit(&backend).await;
    let event = |n: usize| match n {
        0 | 1 | 2 | 599 => Event::new("refund.made", "{}").topic("/eu/fr"),
        300 => Event::new("refund.made", "{}").topic("/europe"),
        _ => create_numbered_event(n).topic("/eu"),
    };
    let events = (0..600).map(|n| event(n).uid(n.to_string()));
    publish_events(&kit.dispatcher, events).await;
    kit.run_for(SECOND).await;
    publish_events(&kit.dispatcher, [event(0).uid("600")]).await;
    let other = kit.dispatcher.tenant("other");
    register_endpoint(&other, configure_endpoint("b")).await;
    publish_event(&other, event(0)).await;

    let filter = Filter { event_types: vec!["refund.*".into()], topics: vec!["/eu".into()] };
    let search_uids = async |seek| {
        let (found, pages) =
            collect_pages(seek, async |at| kit.dispatcher.search_events(&filter, at).await).await;
        (Vec::from_iter(found.into_iter().flat_map(|event| event.uid)).join(" "), pages)
    };
    assert_eq!(search_uids(Seek::oldest(2)).await, ("0 1 2 599 600".into(), 4));
    assert_eq!(search_uids(Seek::newest(50)).await, ("600 599 2 1 0".into(), 3));
    assert_eq!(search_uids(Seek::newest(50).since(kit.dispatcher.now())).await, ("600".into(), 1));
}

async fn a_tenants_deliveries_are_paged_across_events_and_endpoints(backend: Backend) {
    let kit = create_kit(&backend).await;
    for name in ["a", "b", "c"] {
        register_endpoint(&kit.dispatcher, configure_endpoint(name).event_types(["count"])).await;
    }
    kit.transport.answer_with(|sent| Answer::status(if get_host(sent) == "b" { 400 } else { 200 }));
    let event = |n| if n % 9 < 2 { create_numbered_event(n) } else { Event::new("unwanted", "{}") };
    let mut ids = publish_events(&kit.dispatcher, (0..20).map(event)).await;
    kit.run_until_idle().await;

    for seek in [Seek::oldest(2), Seek::newest(1)] {
        let found = async |status| {
            let search = async |at| kit.dispatcher.search_deliveries(status, at).await;
            Vec::from_iter(collect_pages(seek, search).await.0.iter().map(|delivery| delivery.id))
        };
        assert_eq!(found(None).await, ids);
        let to_b = ids.iter().copied().skip(1).step_by(3);
        assert_eq!(found(Some(DeliveryStatus::Failed)).await, Vec::from_iter(to_b));
        ids.reverse();
    }
}

async fn a_page_of_events_is_bounded_in_payload_bytes(backend: Backend) {
    let kit = create_kit(&backend).await;
    publish_events(&kit.dispatcher, vec![Event::new("large", vec![b'1'; 4 << 20]); 5]).await;
    let page = kit.dispatcher.events(Seek::oldest(100)).await.unwrap();
    assert_eq!(page.len(), 4);
    assert_eq!(kit.dispatcher.events(Seek::oldest(100).past(page[3].id)).await.unwrap().len(), 1);
    let page = kit.dispatcher.search_events(&Filter::default(), Seek::oldest(5)).await.unwrap();
    assert_eq!((page.items.len(), page.items[0].payload_bytes, page.resume), (5, 4 << 20, None));
}
