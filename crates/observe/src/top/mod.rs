//! `headrace top`

mod arguments;
mod bottleneck;
mod culprit;
mod json;
mod live;
mod storage;
mod table;
mod text;
mod window;

use headrace::Client;
use headrace_protocol::Result;

pub use self::arguments::{Arguments, DEFAULT_ADDRESS};
use self::window::Window;
use crate::output::{print, to_ascii};
use crate::snapshot::Snapshot;

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { address, interval, once, json, .. } = arguments;
    let client = Client::connect(address).wait()?;
    let before = Snapshot::take(&client)?;
    if !once && !json && live::is_possible() {
        return live::run(client, before, arguments);
    }
    std::thread::sleep(*interval);
    let window = Window { before: &before, now: &Snapshot::take(&client)? };
    if *json {
        return print(&to_ascii(&json::report(address, window)));
    }
    print(&Vec::from_iter(text::report(address, window).into_iter().map(|line| line.text)).join("\n"))
}
