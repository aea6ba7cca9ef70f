//! Refuses what might not fit into the journal. An entry that does not fit stalls it, and with it all reads, and the
//! clears that could make room.

use headrace_journal::{Folder, RESERVE_BYTES, Shortage};
use headrace_ledger::Ledger;
use headrace_protocol::messages::{Publish, RequestBody};
use headrace_protocol::{Result, ensure, error, size};

/// An entry is at most about this many times as long as the request that causes it.
const ENTRY_BYTES_PER_REQUEST_BYTE: u64 = 4;
/// About what a link adds for each cell, none of which is in its request.
const LINKED_CELL_BYTES: u64 = 64;
/// About what a take adds for each row, and a fetch, whose reply is kept, for each cell too.
const DELIVERED_BYTES: u64 = 16;
/// Of the reserve, what no take may use. It is for ending leases, for clears, and for clients that come and go.
const SPARED_BYTES: u64 = RESERVE_BYTES / 2;
const ENTRY_BYTES_MAX: u64 = 1 << 40;

#[derive(Default)]
pub struct Room {
    shortage: Option<Shortage>,
    /// About how long the next entry will be, and what the loads that are under way will add to one.
    coming_bytes: u64,
    staged_bytes: u64,
}

impl Room {
    /// To be called when all changes so far are in entries.
    pub fn start_afresh(&mut self, shortage: Option<Shortage>) {
        (self.shortage, self.coming_bytes) = (shortage, 0);
    }

    pub fn claim(&mut self, request: &RequestBody, ledger: &Ledger, folder: &Folder) -> Result<()> {
        let estimate = || ENTRY_BYTES_PER_REQUEST_BYTE * request.encoded_len() as u64;
        let delivered = |partition, rows: u64| rows.min(ledger.row_count(partition)) * DELIVERED_BYTES;
        match request {
            RequestBody::Publish(Publish { link: Some(link), row_count, .. }) => {
                let linked = row_count.saturating_mul(link.fields.len() as u64 * LINKED_CELL_BYTES);
                self.add(estimate().saturating_add(linked), folder)
            }
            RequestBody::Publish(_) | RequestBody::Retag(_) | RequestBody::Relocate(_) => self.add(estimate(), folder),
            RequestBody::Commit(_) => {
                let bytes = estimate() + std::mem::take(&mut self.staged_bytes);
                self.add(bytes, folder)
            }
            RequestBody::Stage(_) => {
                self.staged_bytes += estimate();
                Ok(())
            }
            RequestBody::Take(take) => {
                let rows = take.row_count.unwrap_or(1).saturating_mul(take.ranks());
                self.add_delivery(delivered(&take.partition, rows), folder)
            }
            RequestBody::Fetch(fetch) => {
                let bytes = delivered(&fetch.partition, fetch.row_count);
                self.add_delivery(bytes.saturating_mul(1 + fetch.fields.len() as u64), folder)
            }
            _ => Ok(()),
        }
    }

    /// Its client waits for room.
    fn add_delivery(&mut self, bytes: u64, folder: &Folder) -> Result<()> {
        let added = match &self.shortage {
            Some(Shortage { cause, reserve_bytes })
                if reserve_bytes.saturating_sub(self.coming_bytes + SPARED_BYTES) <= bytes =>
            {
                Err(error!(
                    StoreFull,
                    "no rows are handed out, since the journal keeps its last room for clears: {cause}"
                ))
            }
            _ => self.add(bytes, folder),
        };
        added.map_err(|refusal| refusal.with_amount(1))
    }

    fn add(&mut self, added_bytes: u64, Folder { files, path, .. }: &Folder) -> Result<()> {
        let bytes = self.coming_bytes + added_bytes.min(ENTRY_BYTES_MAX);
        if bytes > RESERVE_BYTES - SPARED_BYTES {
            let free = files.free_bytes(path).unwrap_or(u64::MAX);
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
}
