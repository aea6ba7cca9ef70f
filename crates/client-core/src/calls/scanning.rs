//! Reads one page of a scan.

use headrace_protocol::messages::{Scan, ScanPage};
use headrace_protocol::{Result, ensure, error};

use super::client::WireClient;
use crate::link::{Patience, Session};
use crate::runtime::Call;
use crate::transfer::{Gathered, Reading, gather};

/// Unless the scan only describes, the page's columns have moved into the [`Gathered`].
pub type Scanned = (ScanPage, Vec<Gathered>);

impl WireClient {
    pub fn scan(&self, scan: Scan) -> Call<Scanned> {
        self.call(|client| async move {
            let session = client.session().await?;
            let scanning = async {
                let mut attempts = session.attempts(Patience::FULL);
                loop {
                    match read_page(&session, scan.clone()).await {
                        Err(failure) => attempts.after(failure).await?,
                        read => return read,
                    }
                }
            };
            session.outwait(Patience::FULL, scanning).await
        })
    }
}

async fn read_page(session: &Session, scan: Scan) -> Result<Scanned> {
    let only_describes = scan.only_describes;
    let (mut page, _kept) = session.controller.hold(scan).await?;
    page.rows.check()?;
    ensure!(page.columns.len() == page.holders.len(), Unavailable, "the controller's reply is malformed");
    let mut gathered = Vec::new();
    if only_describes {
        page.columns.iter().try_for_each(|column| column.cells.check(column.cells.len()))?;
        return Ok((page, gathered));
    }
    // Columns with as many cells are read together, which saves round trips.
    let mut columns =
        Vec::from_iter(std::mem::take(&mut page.columns).into_iter().zip(&page.holders)).into_iter().peekable();
    while let Some((first, holders)) = columns.next() {
        let (rows, mut alike) = (holders.positions.len(), vec![first]);
        alike.extend(std::iter::from_fn(|| Some(columns.next_if(|(_, it)| it.positions.len() == rows)?.0)));
        let read = gather(session, alike, rows, &Reading::default(), None).await?;
        gathered.extend(read.ok_or_else(|| error!(Unavailable, "the controller no longer keeps the page's cells"))?);
    }
    Ok((page, gathered))
}
