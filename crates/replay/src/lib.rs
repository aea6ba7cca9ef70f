//! Replays request traces against Headrace. A trace is [`read`], made into a [`plan`], and then played.
#![forbid(unsafe_code)]

mod arguments;
pub mod plan;
mod play;
mod plot;
pub mod read;
mod replay;
mod report;
mod run;
mod sweep;
mod text;

use headrace_protocol::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Play a trace against a running or an embedded server, and report whether it kept up
    Replay(arguments::Arguments),
}

impl Command {
    pub fn run(self) -> Result<()> {
        let Self::Replay(arguments) = self;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(replay::replay(arguments))
    }
}
