//! Restarts of a real server with a data folder, and marks.

#[path = "common/ports.rs"]
mod ports;

use std::path::Path;
use std::thread;
use std::time::Duration;

use headrace::{Batch, Client, Column, ErrorKind, Mark, Options, Partition, Put, Result, Take};
use headrace_server::{Config, Server};

const TOKEN: &str = "a test's token";
const PATIENCE: Duration = Duration::from_secs(30);

fn start(folder: &Path, listen: &str) -> Result<Server> {
    let (data_dir, token) = (Some(folder.into()), Some(TOKEN.into()));
    Server::start(Config { listen: listen.into(), memory: Some(16 << 20), data_dir, token, ..Config::default() })
}

fn connect(server: &Server, tcp_only: bool) -> Result<Client> {
    Client::connect_with(&server.address().to_string(), Options::default().token(TOKEN).tcp_only(tcp_only)).wait()
}

/// Its rows have no keys, so one that was put twice would be there twice.
fn put(train: &Partition, texts: &[&str]) -> Result<()> {
    train.put(Put::new().column("text", Column::texts(texts.iter().copied()))).wait()
}

fn take(train: &Partition, task: &str, rows: usize) -> Result<Batch> {
    train.take(Take::new(task, ["text"], rows).timeout(PATIENCE)).wait()
}

fn texts(batch: &Batch) -> Result<String> {
    (0..batch.rows().len()).map(|row| batch.data().field("text")?.text(row)).collect()
}

fn consume(train: &Partition, task: &str, rows: usize) -> Result<String> {
    let batch = take(train, task, rows)?;
    let texts = texts(&batch)?;
    batch.acknowledge().wait().map(|()| texts)
}

#[test]
fn a_restart_is_a_pause() -> Result<()> {
    for tcp_only in [false, true] {
        let folder = tempfile::tempdir()?;
        let (_reservation, address) = ports::reserve()?;
        let server = start(folder.path(), &address)?;
        let train = connect(&server, tcp_only)?.partition("train");
        put(&train, &["a", "b", "c"])?;
        assert_eq!(consume(&train, "update", 1)?, "a");
        let held = take(&train, "update", 1)?;

        drop(server);
        let _server = thread::scope(|scope| {
            let writer = scope.spawn(|| put(&train, &["d"]));
            let reader = scope.spawn(|| consume(&train, "update", 2));
            // Lets both begin during the outage. Nothing that is asserted depends on it.
            thread::sleep(Duration::from_millis(50));
            let server = start(folder.path(), &address)?;
            writer.join().unwrap()?;
            assert_eq!(reader.join().unwrap()?, "cd");
            Ok::<_, headrace::Error>(server)
        })?;

        assert_eq!(texts(&held)?, "b");
        held.acknowledge().wait()?;
        train.seal().wait()?;
        assert_eq!(take(&train, "update", 1).err().map(|it| it.kind()), Some(ErrorKind::Drained));
        assert_eq!(consume(&train, "audit", 9)?, "abcd");
    }
    Ok(())
}

#[test]
fn a_new_job_rewinds_to_a_mark() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let server = start(folder.path(), "127.0.0.1:0")?;
    let client = connect(&server, false)?;
    let train = client.partition("train");
    put(&train, &["a", "b", "c", "d", "e"])?;
    train.set_lifetime(&["update"], None).wait()?;
    for (step, text) in [("1", "a"), ("2", "b")] {
        assert_eq!(consume(&train, "update", 1)?, text);
        train.mark(Mark::new("update", step)).wait()?;
    }
    let batch = take(&train, "update", 1)?;
    train.mark(Mark::new("update", "3").after(&batch)).wait()?;
    batch.acknowledge().wait()?;
    assert_eq!(train.marks("update").wait()?, ["2", "3"]);
    assert_eq!(consume(&train, "update", 1)?, "d");
    train.mark(Mark::new("update", "4").keep(3)).wait()?;
    client.close();
    drop(server);

    let server = start(folder.path(), "127.0.0.1:0")?;
    let train = connect(&server, false)?.partition("train");
    assert_eq!(train.marks("update").wait()?, ["2", "3", "4"]);
    assert_eq!(train.rewind("update", Some("1")).wait().err().map(|it| it.kind()), Some(ErrorKind::NotFound));
    assert_eq!(train.rewind("update", Some("3")).wait()?, 1);
    assert_eq!(train.marks("update").wait()?, ["2", "3"]);
    assert_eq!(consume(&train, "update", 2)?, "de");
    // The lifetime has cleared the rows before the oldest mark.
    assert_eq!(train.rewind("update", None).wait()?, 3);
    assert_eq!(consume(&train, "update", 3)?, "cde");
    Ok(())
}
