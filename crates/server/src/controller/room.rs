//! Keeps out what might not fit into the journal. An entry that does not fit stalls it, and with it all reads, and the
//! clears that could make room.

use headrace_journal::{Folder, RESERVE_BYTES};
use headrace_ledger::{DELIVERED_BYTES, Ledger};
use headrace_protocol::messages::{Publish, RequestBody};
use headrace_protocol::{Result, ensure, size};

/// An entry is at most about this many times as long as the request that causes it.
const ENTRY_BYTES_PER_REQUEST_BYTE: u64 = 4;
/// About what a link adds for each cell, none of which is in its request.
const LINKED_CELL_BYTES: u64 = 64;
/// Of the reserve, what no take may use. It is for ending leases, for clears, and for clients that come and go.
const SPARED_BYTES: u64 = RESERVE_BYTES / 2;
/// So much always fits, unless the journal is living on its reserve.
const UNCHECKED_BYTES_MAX: u64 = RESERVE_BYTES - SPARED_BYTES;

#[derive(Default)]
pub struct Room {
    /// Why the journal is living on its reserve, if it is.
    shortage: Option<String>,
    reserve_bytes: u64,
    /// Of the disk, when that was last found out.
    pub free_bytes: Option<u64>,
    /// About how long the next entry will be, and what the loads that are under way will add to one.
    coming_bytes: u64,
    staged_bytes: u64,
}

impl Room {
    /// To be called when all changes so far are in entries.
    pub fn start_afresh(&mut self, shortage: Option<String>, reserve_bytes: u64, ledger: &mut Ledger) {
        (self.shortage, self.reserve_bytes, self.coming_bytes) = (shortage, reserve_bytes, 0);
        ledger.note_disk_shortage(self.shortage.clone());
        self.limit_deliveries(ledger);
    }

    pub fn claim(&mut self, request: &RequestBody, ledger: &mut Ledger, folder: &Folder) -> Result<()> {
        let estimate = || ENTRY_BYTES_PER_REQUEST_BYTE * request.encoded_len() as u64;
        let added = match request {
            RequestBody::Publish(Publish { link: Some(link), row_count, .. }) => estimate()
                .saturating_add(row_count.saturating_mul(link.fields.len() as u64 * LINKED_CELL_BYTES))
                .min(1 << 40),
            RequestBody::Publish(_) | RequestBody::Retag(_) | RequestBody::Relocate(_) => estimate(),
            RequestBody::Commit(_) => estimate() + std::mem::take(&mut self.staged_bytes),
            RequestBody::Stage(_) => {
                self.staged_bytes += estimate();
                return Ok(());
            }
            // The disk may have filled since it was last asked.
            RequestBody::Take(take)
                if take.row_count > Some(UNCHECKED_BYTES_MAX / DELIVERED_BYTES / take.ranks().max(1)) =>
            {
                self.free_bytes = folder.files.free_bytes(&folder.path).ok();
                self.limit_deliveries(ledger);
                return Ok(());
            }
            _ => return Ok(()),
        };
        let (bytes, path) = (self.coming_bytes + added, &folder.path);
        if bytes > UNCHECKED_BYTES_MAX {
            let free = folder.files.free_bytes(path).unwrap_or(u64::MAX);
            let [needed, left] = [bytes, free].map(size::display);
            ensure!(
                bytes <= free,
                StoreFull,
                "the journal may need {needed}, and the disk of {path:?} has {left} left"
            );
        }
        self.coming_bytes = bytes;
        Ok(())
    }

    fn limit_deliveries(&self, ledger: &mut Ledger) {
        let (free, cause) = match (&self.shortage, self.free_bytes.unwrap_or(u64::MAX)) {
            (Some(cause), _) => (0, cause.clone()),
            (None, free) => (free, format!("its disk has {} left", size::display(free))),
        };
        ledger.limit_deliveries(self.reserve_bytes.saturating_add(free).saturating_sub(SPARED_BYTES), cause);
    }
}
