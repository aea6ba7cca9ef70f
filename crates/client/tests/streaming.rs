//! Streams, the change feed and checkpoints, against real servers.

mod common;

use std::time::Duration;

use common::{kind, over_each_transport};
use headrace::{Column, ErrorKind, Filter, Group, Partition, Put, Result, Row, Tag, Take};

const PATIENCE: Duration = Duration::from_secs(30);

/// Rows `a` to `e` have 1 to 5 tokens, and that number in the entry `n`.
fn stock(train: &Partition) -> Result<()> {
    let put = Put::new().keys(["a", "b", "c", "d", "e"]).groups(["p", "q", "p", "q", "r"]);
    let ids = Column::ragged((1..=5).map(|length| vec![7u8; length]));
    train.put(put.tags((1..=5).map(|n| Tag::new().with("n", n))).column("ids", ids)).wait()
}

fn keys(rows: &[Row]) -> String {
    rows.iter().filter_map(|row| row.key.as_deref()).collect()
}

fn listed(train: &Partition, filter: Filter) -> Result<String> {
    Ok(train.list_where(&filter).wait()?.into_iter().map(|(key, _)| key).collect())
}

fn drain(train: &Partition, take: Take) -> Result<Vec<String>> {
    let batches = train.stream(take.timeout(PATIENCE)).map(|batch| {
        let batch = batch?;
        let keys = keys(batch.rows());
        batch.acknowledge().wait().map(|()| keys)
    });
    batches.collect()
}

#[test]
fn options_shape_the_batches_of_a_stream() {
    over_each_transport(|_, train| {
        stock(&train)?;
        train.seal().wait()?;
        let take = |task, rows| Take::new(task, ["ids"], rows);
        let only_a = Filter::new().equal("n", 1);
        assert_eq!(drain(&train, take("groups", 2).group_size(2))?, ["ac", "bd"]);
        assert_eq!(drain(&train, take("order", 3).order_by("n", true))?, ["edc", "ba"]);
        assert_eq!(drain(&train, take("uses", 1).filter(only_a).uses(2))?, ["a", "a"]);
        assert_eq!(drain(&train, Take::tokens("field", ["ids"], 6).token_field("ids"))?, ["abc", "d", "e"]);
        assert_eq!(drain(&train, take("tag", 2).max_tokens(7).token_tag("n"))?, ["ab", "cd", "e"]);
        let drawn = |task| drain(&train, take(task, 5).seed(3).weight_by("n"));
        assert_eq!((drawn("first")?, drawn("second")?[0].len()), (drawn("third")?, 5));
        for (rank, replica, shares) in [(0, 0, ["ad", "e"]), (0, 1, ["ad", "e"]), (1, 0, ["bc", ""])] {
            assert_eq!(drain(&train, take("ranks", 2).rank(rank, 2).replica(replica, 2))?, shares);
        }
        assert!(train.stream(take("order", 1)).next_batch().wait()?.is_none());
        Ok(())
    });
}

#[test]
fn a_batch_that_was_taken_back_changes_nothing() {
    over_each_transport(|_, train| {
        stock(&train)?;
        let take = || Take::new("task", ["ids"], 5).timeout(PATIENCE);
        let stale = train.take(take().lease(Duration::from_millis(1))).wait()?;
        let _successor = train.take(take()).wait()?;
        let late = Put::new().tags((0..5).map(|_| Tag::new().with("n", 0)));
        assert_eq!([kind(stale.put(late).wait()), kind(stale.clear().wait())], [Some(ErrorKind::Deadline); 2]);
        assert_eq!(listed(&train, Filter::new().equal("n", 1))?, "a");
        Ok(())
    });
}

#[test]
fn a_stream_ends_while_it_holds_its_own_batches_and_tells_what_is_left() {
    over_each_transport(|_, train| {
        stock(&train)?;
        train.seal().wait()?;
        let mut stream = train.stream(Take::new("task", ["ids"], 2).group_size(2).timeout(PATIENCE));
        assert_eq!(stream.by_ref().collect::<Result<Vec<_>>>()?.len(), 2);
        assert_eq!(stream.left_over().map(|end| end.rows_left_over()), Some(1));
        Ok(())
    });
}

#[test]
fn filters_and_groups_list_and_clear() {
    over_each_transport(|_, train| {
        stock(&train)?;
        assert_eq!(listed(&train, Filter::new().above("n", 1).at_most("n", 4).not_equal("n", 3))?, "bd");
        assert_eq!(listed(&train, Filter::new().one_of("n", [1, 2, 5]).none_of("n", [2]).below("n", 5))?, "a");
        assert_eq!(train.incomplete_groups(2, &["ids"]).wait()?, [(Group::from("r"), 1)]);
        train.clear_groups(["p"]).wait()?;
        train.clear_where(&Filter::new().at_least("n", 5)).wait()?;
        assert_eq!(listed(&train, Filter::new())?, "bd");
        Ok(())
    });
}

#[test]
fn failed_rows_come_back_or_are_set_aside() {
    over_each_transport(|_, train| {
        stock(&train)?;
        let take = Take::new("task", ["ids"], 5).timeout(PATIENCE);
        let late = train.take(take.clone().lease(Duration::from_millis(200))).wait()?;
        let second = train.take(take.clone().max_attempts(2)).wait()?;
        assert_eq!(kind(late.acknowledge().wait()), Some(ErrorKind::Deadline));
        drop(second);
        train.seal().wait()?;
        assert_eq!(kind(train.take(take.clone()).wait()), Some(ErrorKind::Drained));
        assert_eq!(keys(&train.list_set_aside("task").wait()?), "abcde");
        train.retry("task").wait()?;
        train.set_lifetime(&["task"], None).wait()?;
        assert_eq!((drain(&train, take)?, train.list().wait()?), (vec!["abcde".into()], vec![]));
        Ok(())
    });
}

#[test]
fn the_feed_tells_of_writes_and_of_rows_that_expire() {
    over_each_transport(|_, train| {
        let start = train.changes(None, &Filter::new(), PATIENCE).wait()?;
        stock(&train)?;
        let written = train.changes(Some(&start.cursor), &Filter::new().above("n", 3), PATIENCE).wait()?;
        assert_eq!(keys(&written.changed), "de");
        train.set_lifetime(&[], Some(Duration::from_millis(1))).wait()?;
        assert_eq!(train.changes(Some(&written.cursor), &Filter::new(), PATIENCE).wait()?.cleared.concat(), "abcde");
        Ok(())
    });
}

#[test]
fn a_checkpoint_keeps_rows_and_what_tasks_have_had() {
    over_each_transport(|client, train| {
        let (folder, take) = (tempfile::tempdir().unwrap(), Take::new("task", ["ids"], 2));
        stock(&train)?;
        train.seal().wait()?;
        train.take(take.clone()).wait()?.acknowledge().wait()?;
        let held = train.take(take.clone()).wait()?;
        client.save_checkpoint(folder.path().join("saved")).wait()?;
        train.remove().wait()?;
        client.load_checkpoint(folder.path().join("saved")).wait()?;
        assert_eq!(kind(held.acknowledge().wait()), Some(ErrorKind::NotFound));
        assert_eq!(train.get(["c"]).wait()?.field("ids")?.bytes(0)?, [7; 3]);
        assert_eq!(drain(&train, take)?, ["cd", "e"]);
        Ok(())
    });
}

#[test]
fn the_deepest_calls_fit_half_of_a_threads_usual_stack() {
    let thread = std::thread::Builder::new().stack_size(1 << 20);
    thread.spawn(a_checkpoint_keeps_rows_and_what_tasks_have_had).unwrap().join().unwrap();
}
