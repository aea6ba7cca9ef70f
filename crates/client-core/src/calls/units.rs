//! Calls that go to the storage units themselves.

use futures_util::future::{join_all, try_join_all};
use headrace_net::Token;

use super::client::{WATCHER_PATIENCE, WireClient};
use crate::link::{Patience, UnitStatus};
use crate::runtime::Call;

impl WireClient {
    /// Has unattached units, each given by its address and token, join the controller.
    pub fn introduce(&self, units: Vec<(String, String)>) -> Call<()> {
        self.call(|client| async move {
            let session = client.any_session().await?;
            let introductions = units.iter().map(async |(address, token)| {
                let introduced = session.introduce(address, Token::new(token)?).await;
                introduced.map_err(|it| it.context(format_args!("the storage unit at {}", address.escape_debug())))
            });
            try_join_all(introductions.collect::<Vec<_>>()).await.map(drop)
        })
    }

    /// Asks all units at once, so that those that are silent delay the answer only once.
    pub fn measure_units(&self) -> Call<Vec<UnitStatus>> {
        self.call(|client| async move {
            let session = client.any_session().await?;
            let units = session.outwait(Patience::of(Some(WATCHER_PATIENCE)), session.fetch_units()).await?;
            Ok(join_all(units.into_iter().map(|unit| async move { unit.status().await })).await)
        })
    }
}
