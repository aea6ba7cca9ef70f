//! Shared, growing and sliced values, batches that end row by row, and limits, against real servers.

mod common;
#[path = "common/ports.rs"]
mod ports;

use std::thread;
use std::time::Duration;

use common::{UNIT_BYTES, kind, over_each_transport};
use headrace::ErrorKind::{Deadline, InvalidInput, NotFound, StoreFull, Unavailable};
use headrace::{Batch, Client, Column, Data, Filter, Get, Link, Options, Partition, Put, Result, Tag, Take};
use headrace_server::{Config, Server};

fn texts<const ROWS: usize>(keys: [&str; ROWS], values: [&str; ROWS]) -> Put {
    Put::new().keys(keys).column("text", Column::texts(values))
}

fn texts_in(data: &Data) -> Result<Vec<&str>> {
    let values = data.field("text")?;
    (0..values.rows()).map(|row| values.text(row)).collect()
}

fn keys_of(batch: &Batch) -> String {
    batch.rows().iter().filter_map(|row| row.key.as_deref()).collect()
}

/// Whatever is ready now.
fn take(train: &Partition) -> Result<Batch> {
    train.take(Take::new("task", ["text"], 100).min_rows(1).max_attempts(1).timeout(Duration::ZERO)).wait()
}

#[test]
fn a_shared_value_is_stored_once_and_goes_with_its_last_row() {
    over_each_transport(|client, train| {
        let put = |partition: &Partition, keys: &[&str], byte| {
            let column = Column::bytes([vec![byte; UNIT_BYTES]]).repeat(keys.len());
            partition.put(Put::new().keys(keys).column("image", column).timeout(Duration::ZERO)).wait()
        };
        let prompts = client.partition("prompts");
        put(&prompts, &["p", "q", "r"], 1)?;
        train.link(Put::new().keys(["a", "b"]), Link::new(["image"], ["q"]).partition("prompts")).wait()?;
        assert_eq!(client.partitions().wait()?, ["prompts", "train"]);
        put(&prompts, &["q"], 2)?;
        prompts.clear(["p", "r"]).wait()?;
        train.clear(["a"]).wait()?;

        assert!(train.get(["b"]).wait()?.field("image")?.bytes(0)? == vec![1; UNIT_BYTES]);
        assert_eq!(kind(put(&train, &["c"], 3)), Some(StoreFull));
        train.clear_fields(["b"], &["image"]).wait()?;
        // Over TCP, the get's pin is released only after its bytes have been sent.
        train.put(Put::new().keys(["c"]).column("image", Column::bytes([vec![3; UNIT_BYTES]]))).wait()
    });
}

#[test]
fn repeats_come_in_succession_and_links_go_by_position() {
    over_each_transport(|_, train| {
        train.put(Put::new().keys(["a", "b", "c", "d"]).column("text", Column::texts(["x", "y"]).repeat(2))).wait()?;
        let tag = Tag::new().with("linked", true);
        train.link(Put::new().keys(["a", "e"]).tag(&tag), Link::new(["text"], ["d", "a"])).wait()?;
        assert_eq!(texts_in(&train.get(["a", "b", "c", "d", "e"]).wait()?)?, ["y", "x", "y", "y", "x"]);

        let link = |field, to: &[&str]| kind(train.link(Put::new().keys(["f"]), Link::new([field], to)).wait());
        let refusals = [link("text", &["z"]), link("other", &["a"]), link("text", &["a", "b"])];
        assert_eq!(refusals, [NotFound, NotFound, InvalidInput].map(Some));
        let count = |filter, fields| train.count(&filter, fields).wait();
        assert_eq!([count(Filter::new(), &[])?, count(Filter::new(), &["other"])?], [5, 0]);
        assert_eq!(count(Filter::new().equal("linked", true), &["text"])?, 2);
        Ok(())
    });
}

#[test]
fn a_value_grows_out_of_sight_until_it_is_finished() {
    over_each_transport(|_, train| {
        let turn = |text, ids: Vec<i32>| texts(["a"], [text]).column("ids", Column::dense(&[1, ids.len() / 2, 2], ids));
        train.append(turn("é", vec![1, 2]), false).wait()?;
        train.append(turn("", vec![]), false).wait()?;
        assert_eq!((kind(take(&train)), train.get(["a"]).wait()?.fields().count()), (Some(Deadline), 0));
        assert_eq!(texts_in(&train.read(Get::new(["a"]).unfinished()).wait()?)?, ["é"]);
        let other_dtype = texts(["a"], ["lost"]).column("ids", Column::dense(&[1, 1, 2], vec![0u8; 2]));
        assert_eq!(kind(train.append(other_dtype, false).wait()), Some(InvalidInput));

        train.append(turn("z", vec![3, 4, 5, 6]), true).wait()?;
        assert_eq!(texts_in(take(&train)?.data())?, ["éz"]);
        let data = train.get(["a"]).wait()?;
        let ids = data.field("ids")?;
        assert_eq!((ids.shape(0)?, ids.elements::<i32>(0)?), (&[3, 2][..], &[1, 2, 3, 4, 5, 6][..]));
        assert_eq!(kind(train.append(turn("more", vec![]), false).wait()), Some(InvalidInput));
        Ok(())
    });
}

#[test]
fn ranges_slice_as_in_python() {
    over_each_transport(|_, train| {
        let ids = Column::ragged([vec![0i64, 1, 2, 3], vec![4]]);
        train.put(texts(["a", "b"], ["größer", "xy"]).column("ids", ids)).wait()?;
        let read = |get: Get| train.read(get).wait();
        let both = || Get::new(["a", "b"]);
        assert_eq!(texts_in(&read(both().slice("text", 2..4))?)?, ["öß", ""]);
        assert_eq!(texts_in(&read(both().slice("text", -3..=-1))?)?, ["ßer", "xy"]);
        assert_eq!(texts_in(&read(both().slices("text", [..1, ..-1]))?)?, ["g", "x"]);
        assert_eq!(kind(read(both().slices("text", [..1, ..2, ..3]))), Some(InvalidInput));

        let batch = train.take(Take::new("task", ["ids"], 2).slice("ids", 1..)).wait()?;
        let ids = batch.data().field("ids")?;
        assert_eq!((ids.elements::<i64>(0)?, ids.shape(1)?), (&[1, 2, 3][..], &[0][..]));
        Ok(())
    });
}

#[test]
fn each_row_of_a_batch_ends_in_its_own_way() {
    over_each_transport(|_, train| {
        train.put(texts(["a", "b", "c", "d", "e", "f"], [""; 6])).wait()?;
        let batch = take(&train)?;
        let score = |position| Put::new().rows([position]).column("score", Column::texts(["1"]));
        batch.acknowledge_rows(&[0]).wait()?;
        batch.release_rows(&[1], true)?;
        batch.release_rows(&[2], false)?;
        batch.clear_rows(&[3]).wait()?;
        batch.append(score(4).acknowledge(), true).wait()?;
        batch.renew().wait()?;
        let refusals = [batch.put(score(2)), batch.put(score(6)), batch.acknowledge_rows(&[5, 5])];
        assert_eq!(refusals.map(|call| kind(call.wait())), [NotFound, InvalidInput, InvalidInput].map(Some));
        batch.release(false);

        let batch = take(&train)?;
        assert_eq!(keys_of(&batch), "cf");
        batch.clear_fields(&["text"]).wait()?;
        batch.acknowledge().wait()?;
        assert_eq!(Vec::from_iter(train.list_set_aside("task").wait()?.into_iter().filter_map(|it| it.key)), ["b"]);
        let count = |fields| train.count(&Filter::new(), fields).wait();
        assert_eq!([count(&[])?, count(&["text"])?, count(&["score"])?], [5, 3, 1]);
        Ok(())
    });
}

#[test]
fn only_new_rows_wait_for_a_limit() {
    over_each_transport(|_, train| {
        let at_once = |put: Put| kind(train.put(put.timeout(Duration::ZERO)).wait());
        train.set_limit(Some(2), Some(10)).wait()?;
        assert_eq!(kind(train.put(texts(["a", "b", "c"], [""; 3]).timeout(Duration::MAX)).wait()), Some(StoreFull));
        assert_eq!([at_once(texts(["a"], ["12345678"])), at_once(texts(["b"], ["123"]))], [None, Some(StoreFull)]);
        assert_eq!([at_once(texts(["b"], [""])), at_once(texts(["c"], [""]))], [None, Some(StoreFull)]);
        assert_eq!(at_once(texts(["b"], ["more than the limit"])), None);
        thread::scope(|scope| {
            let writer = scope.spawn(|| train.put(texts(["c"], ["123"])).wait());
            train.clear(["a", "b"]).wait().and(writer.join().unwrap())
        })?;
        train.set_limit(None, None).wait()?;
        assert_eq!(at_once(texts(["a", "b"], ["more than the limit"; 2])), None);
        Ok(())
    });
}

#[test]
fn a_client_can_wait_for_its_server() -> Result<()> {
    let (_reservation, address) = ports::reserve()?;
    let connect = |wait| Client::connect_with(&address, Options::default().token(common::TOKEN).wait(wait)).wait();
    assert_eq!(kind(connect(Duration::ZERO)), Some(Unavailable));
    thread::scope(|scope| {
        let connecting = scope.spawn(|| connect(Duration::from_secs(30))?.partitions().wait());
        // Lets it begin without a server. Nothing that is asserted depends on it.
        thread::sleep(Duration::from_millis(50));
        let (listen, token) = (address.clone(), Some(common::TOKEN.into()));
        let _server = Server::start(Config { listen, token, memory: Some(1 << 20), ..Config::default() })?;
        assert!(connecting.join().unwrap()?.is_empty());
        Ok(())
    })
}
