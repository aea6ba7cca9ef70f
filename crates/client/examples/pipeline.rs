//! A rollout stage and a reward stage, joined by a running server:
//!
//! ```sh
//! headrace serve &
//! cargo run --example pipeline -- 127.0.0.1:7733
//! ```

use headrace::{Client, Column, Partition, Put, Result, Tag, Take};

const ROWS: usize = 4;

fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7733".into());
    let samples = Client::connect(&address).wait()?.partition("pipeline-example");

    // The reward stage may start first: its take waits for the rows.
    let scorer = std::thread::spawn({
        let samples = samples.clone();
        move || score(&samples)
    });
    for row in 0..ROWS {
        let ids = Column::ragged([(0..=row as i64).collect()]);
        samples.put(Put::new().keys([format!("sample{row}")]).column("ids", ids)).wait()?;
    }
    scorer.join().expect("the reward stage does not panic")?;

    for (key, tag) in samples.list().wait()? {
        let reward = samples.get_fields([&key], &["reward"]).wait()?.field("reward")?.elements::<f32>(0)?[0];
        println!("{key}: reward {reward}, scored {}", tag.get("scored").is_some());
    }
    samples.remove().wait()
}

fn score(samples: &Partition) -> Result<()> {
    let batch = samples.take(Take::new("reward", ["ids"], ROWS)).wait()?;
    let ids = batch.data().field("ids")?;
    let rewards = (0..ROWS).map(|row| Ok(ids.elements::<i64>(row)?.len() as f32)).collect::<Result<_>>()?;
    let tags = vec![Tag::new().with("scored", true); ROWS];
    batch.put(Put::new().column("reward", Column::dense(&[ROWS], rewards)).tags(tags)).wait()?;
    batch.acknowledge().wait()
}
