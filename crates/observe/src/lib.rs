//! Shows what a Headrace deployment is doing.

use headrace_protocol::Result;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {}
    }
}
