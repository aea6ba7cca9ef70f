//! The arguments of the commands that read values, which only the Python package can.

use std::path::PathBuf;

use headrace_observe::DEFAULT_ADDRESS;

#[derive(clap::Subcommand)]
pub enum Viewing {
    /// Show a partition's fields, its tasks and some of its rows
    Show(Show),
    /// Write a partition's rows to a .parquet or .jsonl file
    Export(Export),
}

#[derive(clap::Args)]
pub struct Selection {
    pub partition: String,
    /// The controller's address
    #[arg(long, env = "HEADRACE_ADDRESS", default_value = DEFAULT_ADDRESS)]
    pub address: String,
    /// Read this checkpoint, or transfer_queue's folder, in place of a deployment
    #[arg(long, value_name = "PATH")]
    pub checkpoint: Option<PathBuf>,
    /// Only these fields, with commas between them
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub fields: Vec<String>,
    /// Only the rows whose tags pass, such as "step>=2 and source=='math'"
    #[arg(long = "where", value_name = "CONDITION")]
    pub conditions: Vec<String>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Show {
    #[command(flatten)]
    pub selection: Selection,
    /// Show this row in full, and nothing else
    #[arg(long)]
    pub key: Option<String>,
    /// How many of the oldest rows to show
    #[arg(long, value_name = "COUNT", default_value_t = 3, conflicts_with = "key")]
    pub rows: u32,
}

#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    pub selection: Selection,
    pub file: PathBuf,
    /// Do not pause for a deployment that is in use
    #[arg(long)]
    pub full_speed: bool,
}
