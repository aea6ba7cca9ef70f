//! Turns checkpoint files into frames, one for each section, and frames into files whose checksums are right.

use std::path::Path;

use headrace_client_core::checkpoint_file::{Contents, Reader, Writer};
use headrace_protocol::Result;

use crate::script;

/// The first frame's id is even if the file has values.
pub fn unwrap(path: &Path) -> Result<Vec<u8>> {
    let (mut reader, Contents { has_cells, chunk_count }) = Reader::open(path)?;
    let sections = (0..=2 * chunk_count).map(|_| Ok((u64::from(!has_cells), reader.section()?)));
    Ok(script::join(&sections.collect::<Result<Vec<_>>>()?))
}

pub fn wrap(frames: &[(u64, &[u8])], path: &Path) -> Result<()> {
    let mut writer = Writer::create(path)?;
    let has_cells = frames.first().is_some_and(|(id, _)| id % 2 == 0);
    writer.begin(&Contents { has_cells, chunk_count: frames.len() as u64 / 2 })?;
    frames.iter().try_for_each(|(_, body)| writer.section(&[body]))?;
    writer.finish()
}
