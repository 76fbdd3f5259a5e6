//! State that is saved, and state that is rebuilt.

use anyhow::Result;
use futures_util::{TryStreamExt, stream};
use hooks_stream::{Error, LoggedEvent, LogicError, Processor};

use crate::backend::{
    Backend, collect_until_error, count_events, format_numbers, get_text, get_texts, read_texts,
    run_to_end,
};

test_every_store!(a_counter_continues_after_a_restart);

async fn a_counter_continues_after_a_restart(backend: Backend) -> Result<()> {
    let [a, saved, rebuilt] = backend.open_logs(["a", "saved", "rebuilt"]);
    let saving = || Processor::stateful("p", &saved, 10, count_events);
    for expected in [["11", "12"], ["13", "14"]] {
        a.append("shop", ["", ""]).await?;
        assert_eq!(get_texts(&run_to_end(saving(), a.source()).await?), expected);
        let replaying = Processor::replaying("p", &rebuilt, 10, count_events);
        assert_eq!(get_texts(&run_to_end(replaying, a.source()).await?), expected);
    }

    a.truncate(5).await?;
    a.append("shop", [""]).await?;
    assert_eq!(get_texts(&run_to_end(saving(), a.source()).await?), ["15"]);
    let replaying =
        run_to_end(Processor::replaying("p", &rebuilt, 10, count_events), a.source()).await;
    assert!(matches!(replaying, Err(Error::CannotReplay(reason)) if reason.contains("truncated")));
    Ok(())
}

#[tokio::test]
async fn a_replay_begins_where_the_first_run_did() -> Result<()> {
    let [a, t] = Backend::create_in_memory().await.open_logs(["a", "t"]);
    for from in [2, 1, 7] {
        a.append("shop", ["", "", ""]).await?;
        run_to_end(Processor::replaying("p", &t, 0, count_events), a.source().from(from)).await?;
    }
    assert_eq!(read_texts(&t).await?, format_numbers(1..=8));
    Ok(())
}

#[tokio::test]
async fn only_one_log_can_be_replayed() -> Result<()> {
    let [a, b, t] = Backend::create_in_memory().await.open_logs(["a", "b", "t"]);
    let replaying = || Processor::replaying("p", &t, 0, count_events);
    a.append("shop", [""]).await?;

    let merged = run_to_end(replaying(), a.source().merge(b.source())).await;
    assert!(matches!(merged, Err(Error::CannotReplay(reason)) if reason.contains("merged")));
    assert!(matches!(
        replaying().run_on(stream::empty()).try_next().await,
        Err(Error::CannotReplay(_))
    ));
    run_to_end(replaying(), a.source()).await?;
    assert!(matches!(run_to_end(replaying(), b.source()).await, Err(Error::CannotReplay(_))));
    Ok(())
}

#[tokio::test]
async fn a_state_round_trips_exactly_or_is_an_error() -> Result<()> {
    let [a, t] = Backend::create_in_memory().await.open_logs(["a", "t"]);
    for payload in ["none", "0.30000000000000004", "1.0715660391465826e-75", "end"] {
        a.append("shop", [payload]).await?;
        let previous = Processor::stateful("p", &t, Some(1.0), |last: Option<f64>, event| {
            Ok((get_text(event).parse().ok(), [format!("{last:?}")]))
        });
        run_to_end(previous, a.source()).await?;
    }
    let expected =
        ["Some(1.0)", "None", "Some(0.30000000000000004)", "Some(1.0715660391465826e-75)"];
    assert_eq!(read_texts(&t).await?, expected);

    let other_type = run_to_end(Processor::stateful("p", &t, 0, count_events), a.source()).await;
    assert!(matches!(other_type, Err(Error::State(_))));
    Ok(())
}

#[tokio::test]
async fn failing_logic_ends_the_stream_just_before_its_event() -> Result<()> {
    fn sum(total: u32, event: &LoggedEvent) -> Result<(u32, [String; 1]), LogicError> {
        let total = total + get_text(event).parse::<u32>()?;
        Ok((total, [total.to_string()]))
    }
    let tolerant_sum = |total, event: &LoggedEvent| sum(total, event).or(Ok((total, ["-".into()])));

    let [a, t, u] = Backend::create_in_memory().await.open_logs(["a", "t", "u"]);
    a.append("shop", ["1", "2", "three", "4"]).await?;
    for (strict, corrected) in [
        (Processor::stateful("p", &t, 0, sum), Processor::stateful("p", &t, 0, tolerant_sum)),
        (Processor::replaying("p", &u, 0, sum), Processor::replaying("p", &u, 0, tolerant_sum)),
    ] {
        let (written, error) = collect_until_error(strict.run(a.source())).await;
        assert_eq!(get_texts(&written), ["1", "3"]);
        assert!(matches!(error, Error::Logic { sequence: 3, .. }), "{error}");
        assert_eq!(get_texts(&run_to_end(corrected, a.source()).await?), ["-", "7"]);
    }
    Ok(())
}
