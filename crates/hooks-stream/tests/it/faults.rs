//! Writes and reads that fail or hang.

use std::future::pending;
use std::time::Duration;

use anyhow::Result;
use futures_util::{FutureExt, StreamExt};
use hooks_store::testing::Fault;
use hooks_stream::{Error, Log, Processor};

use crate::backend::{
    Backend, collect_until_error, count_events, fail_nth_call, format_numbers, get_texts,
    read_texts, run_to_end,
};

test_every_store!(a_write_that_timed_out_but_committed_is_not_repeated);

fn create_counter(target: &Log) -> Processor<Log> {
    Processor::stateful("p", target, 0, count_events).write_batch_size(2)
}

async fn a_write_that_timed_out_but_committed_is_not_repeated(backend: Backend) -> Result<()> {
    let [a, t] = backend.open_logs(["a", "t"]);
    a.append("shop", [""; 5]).await?;
    let (commit_sender, mut commits) = tokio::sync::mpsc::channel(1);
    let stalling_node = backend.create_node(fail_nth_call(1, "append_log", move || {
        let commit_sender = commit_sender.clone();
        Fault::StallReply(Box::pin(async move { commit_sender.send(()).then(|_| pending()).await }))
    }));

    let mut written = create_counter(&stalling_node.log("t")?).run(a.source());
    tokio::select! {
        item = written.next() => panic!("expected a stalled write, got {item:?}"),
        _ = commits.recv() => {}
    }
    backend.clock.advance(Duration::from_millis(9_999));
    assert!(written.next().now_or_never().is_none());
    backend.clock.advance(Duration::from_millis(1));
    let (before, error) = collect_until_error(written).await;
    assert!(before.is_empty() && matches!(error, Error::WriteTimeout(_)), "{error}");

    assert_eq!(get_texts(&run_to_end(create_counter(&t), a.source()).await?), ["3", "4", "5"]);
    assert_eq!(read_texts(&t).await?, format_numbers(1..=5));
    Ok(())
}

#[tokio::test]
async fn a_failed_write_ends_the_stream_and_a_rerun_completes() -> Result<()> {
    for (fault, remaining) in
        [((|| Fault::Reject) as fn() -> _, 3..=5), (|| Fault::LoseReply, 5..=5)]
    {
        let backend = Backend::create_in_memory().await;
        let [a, t] = backend.open_logs(["a", "t"]);
        a.append("shop", [""; 5]).await?;
        let faulty = backend.create_node(fail_nth_call(2, "append_log", fault)).log("t")?;

        let (before, error) = collect_until_error(create_counter(&faulty).run(a.source())).await;
        assert_eq!(get_texts(&before), ["1", "2"]);
        assert!(matches!(error, Error::Store(_)), "{error}");
        assert_eq!(
            get_texts(&run_to_end(create_counter(&t), a.source()).await?),
            format_numbers(remaining)
        );
    }
    Ok(())
}

#[tokio::test]
async fn what_was_read_before_a_failed_read_is_written() -> Result<()> {
    let backend = Backend::create_in_memory().await;
    let [t] = backend.open_logs(["t"]);
    let a = backend.create_node(fail_nth_call(2, "read_log", || Fault::Reject)).log("a")?;
    a.append("shop", [""; 600]).await?;

    let (before, error) =
        collect_until_error(create_counter(&t).write_batch_size(100).run(a.source())).await;
    assert_eq!(get_texts(&before), format_numbers(1..=512));
    assert!(matches!(error, Error::Store(_)), "{error}");
    Ok(())
}
