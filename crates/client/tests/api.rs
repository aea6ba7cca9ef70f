//! Putting, getting and taking, against real servers.

mod common;

use std::time::Duration;

use common::{UNIT_BYTES, kind, over_each_transport, start};
use headrace::{Client, Column, ErrorKind, Options, Put, Tag, TagValue, Take};
use headrace_server::Role;

#[test]
fn what_was_put_comes_back() {
    over_each_transport(|_, train| {
        let put = Put::new()
            .keys(["a", "b"])
            .column("dense", Column::dense(&[2, 1, 2], vec![1.0f32, 2.0, 3.0, 4.0]))
            .column("text", Column::texts(["é", ""]));
        train.put(put).wait()?;
        let ragged = Column::ragged([vec![7i64], vec![]]);
        train
            .put(Put::new().keys(["b", "a"]).column("ragged", ragged).column("raw", Column::bytes([b"x", b"y"])))
            .wait()?;

        let data = train.get(["b", "a", "b"]).wait()?;
        assert_eq!(data.fields().collect::<Vec<_>>(), ["dense", "ragged", "raw", "text"]);
        let dense = data.field("dense")?;
        assert_eq!((dense.rows(), dense.shape(2)?, dense.elements::<f32>(2)?), (3, &[1, 2][..], &[3.0, 4.0][..]));
        assert_eq!([data.field("ragged")?.elements::<i64>(0)?, data.field("ragged")?.elements(1)?], [&[7][..], &[]]);
        assert_eq!((data.field("text")?.text(1)?, data.field("raw")?.bytes(1)?), ("é", &b"y"[..]));
        assert_eq!(
            [kind(dense.elements::<i32>(0)), kind(dense.text(0)), kind(dense.bytes(3))],
            [Some(ErrorKind::InvalidInput); 3]
        );
        Ok(())
    });
}

#[test]
fn tags_merge_and_rows_clear() {
    over_each_transport(|_, train| {
        let nested = TagValue::List(vec![TagValue::Null, Tag::new().with(1, 0.5).into()]);
        train
            .put(
                Put::new().keys(["a", "b"]).tags([Tag::new().with("step", 1).with("kept", nested.clone()), Tag::new()]),
            )
            .wait()?;
        train.put(Put::new().keys(["a"]).tags([Tag::new().with("step", 2)])).wait()?;
        train.clear(["b", "unknown"]).wait()?;
        assert_eq!(train.list().wait()?, [("a".to_owned(), Tag::new().with("step", 2).with("kept", nested))]);
        assert_eq!(kind(train.get(["a", "b"]).wait()), Some(ErrorKind::NotFound));
        assert_eq!(kind(train.get_fields(["a"], &["ids"]).wait()), Some(ErrorKind::NotFound));
        train.remove().wait()?;
        assert_eq!(train.list().wait()?, []);
        Ok(())
    });
}

#[test]
fn a_malformed_put_changes_nothing() {
    over_each_transport(|_, train| {
        let keyed = || Put::new().keys(["a", "b"]);
        let puts = [
            Put::new(),
            Put::new().keys(["a", "a"]),
            keyed().tags([]),
            keyed().column("x", Column::texts(["one"])),
            keyed().column("x", Column::dense(&[2, 2], vec![0u8; 3])),
        ];
        assert_eq!(puts.map(|put| kind(train.put(put).wait())), [Some(ErrorKind::InvalidInput); 5]);
        assert_eq!(train.list().wait()?, []);
        Ok(())
    });
}

#[test]
fn a_batch_is_offered_again_until_it_is_acknowledged() {
    over_each_transport(|_, train| {
        train.put(Put::new().column("ids", Column::dense(&[2], vec![5u8, 6]))).wait()?;
        let take = Take::new("reward", ["ids"], 2);
        drop(train.take(take.clone()).wait()?);

        let batch = train.take(take.clone()).wait()?;
        assert_eq!((&batch.rows()[1].key, batch.data().field("ids")?.bytes(1)?), (&None, &[6][..]));
        batch.put(Put::new().column("reward", Column::texts(["low", "high"]))).wait()?;
        batch.acknowledge().wait()?;
        assert_eq!(kind(train.take(take.timeout(Duration::ZERO)).wait()), Some(ErrorKind::Deadline));

        let batch = train.take(Take::new("update", ["reward"], 2)).wait()?;
        assert_eq!(batch.data().field("reward")?.text(1)?, "high");
        batch.clear().wait()?;
        assert_eq!(kind(batch.put(Put::new().tags([Tag::new(), Tag::new()])).wait()), Some(ErrorKind::NotFound));
        Ok(())
    });
}

#[test]
fn puts_fill_every_unit_and_are_then_refused() {
    over_each_transport(|_, train| {
        let put = |key: u8| {
            let column = Column::bytes([vec![key; UNIT_BYTES]]);
            train.put(Put::new().keys([key.to_string()]).column("x", column).timeout(Duration::ZERO)).wait()
        };
        assert_eq!([1, 2, 3].map(|key| kind(put(key))), [None, None, Some(ErrorKind::StoreFull)]);
        train.clear(["1"]).wait()?;
        put(3)?;
        let data = train.get(["2", "3"]).wait()?;
        assert!(data.field("x")?.bytes(0)? == vec![2; UNIT_BYTES] && data.field("x")?.bytes(1)? == vec![3; UNIT_BYTES]);
        Ok(())
    });
}

#[test]
fn a_list_of_several_pages_is_whole() {
    over_each_transport(|_, train| {
        let keys = Vec::from_iter((0..20_000).map(|row| row.to_string()));
        train.put(Put::new().keys(&keys).column("x", Column::texts(&keys))).wait()?;
        assert!(train.list().wait()?.iter().map(|(key, _)| key).eq(&keys));
        Ok(())
    });
}

#[test]
fn calls_can_be_awaited_or_waited_for_on_another_runtime() {
    over_each_transport(|_, train| {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let put = train.put(Put::new().keys(["a"]).column("text", Column::texts(["hello"])));
            let (batch, ()) = tokio::try_join!(train.take(Take::new("task", ["text"], 1)), put)?;
            assert_eq!(batch.data().field("text")?.text(0)?, "hello");
            assert_eq!(train.list().wait()?.len(), 1);
            Ok(())
        })
    });
}

#[test]
fn tcp_needs_the_token() {
    let server = start(Role::AllInOne);
    let connect = |tcp_only| {
        Client::connect_with(&server.address().to_string(), Options::default().token("wrong").tcp_only(tcp_only)).wait()
    };
    assert_eq!([kind(connect(true)), kind(connect(false))], [Some(ErrorKind::Authentication), None]);
}
