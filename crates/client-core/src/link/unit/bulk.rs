//! The TCP connections that carry a unit's cells.

use std::sync::Mutex;

use headrace_net::Socket;
use headrace_protocol::messages::Service;
use headrace_protocol::{Error, Result, error};
use tokio::sync::Semaphore;

use super::Unit;
use crate::runtime::lanes;

/// The most TCP transfers that one client runs with one unit at a time.
const BULK_CONNECTIONS_MAX: usize = 8;

pub struct BulkPool {
    /// Those of the calls' runtime, and those of the lanes'.
    idle: [Mutex<Vec<Socket>>; 2],
    permits: Semaphore,
}

impl Default for BulkPool {
    fn default() -> Self {
        Self { idle: Default::default(), permits: Semaphore::new(BULK_CONNECTIONS_MAX) }
    }
}

impl Unit {
    /// A transfer hands its socket back only if it completes, since otherwise bytes may be left in it.
    pub(super) async fn in_bulk<T, F>(&self, pool: &BulkPool, transfer: impl FnOnce(Socket) -> F) -> Result<T>
    where
        F: Future<Output = Result<(Socket, T)>>,
    {
        let transferring = async {
            let _permit = pool.permits.acquire().await.map_err(|_| error!(Unavailable, "another transfer failed"))?;
            let idle = &pool.idle[usize::from(lanes::is_current())];
            let reused = idle.lock().unwrap().pop();
            let socket = match reused {
                Some(socket) => socket,
                None => Box::pin(self.route.dialer.dial_known(self.address, self.incarnation, Service::Bulk)).await?,
            };
            let (socket, result) = transfer(socket).await?;
            idle.lock().unwrap().push(socket);
            Ok(result)
        };
        transferring.await.map_err(|error: Error| {
            // Those in line would each wait out the same silence. The next call starts afresh.
            if !pool.permits.is_closed() {
                pool.permits.close();
                self.channel.take();
            }
            error.context(format_args!("lost {}", self.name()))
        })
    }
}
