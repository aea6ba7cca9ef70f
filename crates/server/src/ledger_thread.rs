//! The controller has a thread of its own. A request on millions of rows can keep it busy for longer than clients
//! tolerate silence, so meanwhile the server's main thread admits newcomers and tells the others to go on waiting.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use headrace_net::{Outbox, Socket, TICK};
use headrace_protocol::Result;
use headrace_protocol::messages::{Done, Reply};
use tokio::runtime::Handle;

use crate::controller::Controller;
use crate::platform::Platform;
use crate::{link, session};

/// A controller that is busy for longer counts as stuck, and its clients are left to give up.
const BUSY_TICKS_MAX: u32 = 300;
const CATCH_UP_TIME_MAX: Duration = Duration::from_secs(5);

pub struct LedgerThread {
    pub controller: Arc<Controller>,
    platform: Arc<dyn Platform>,
    handle: Handle,
    clients: Mutex<BTreeMap<u64, Arc<Outbox>>>,
}

impl LedgerThread {
    pub fn start(platform: &Arc<dyn Platform>, make: impl FnOnce() -> Result<Arc<Controller>>) -> Result<Self> {
        let handle = platform.runtime("headrace-ledger", 1)?;
        let controller = {
            let _there = handle.enter();
            make()?
        };
        Ok(Self { controller, platform: Arc::clone(platform), handle, clients: Mutex::default() })
    }

    /// Runs `work` there. If it panics, so does the caller.
    pub fn run<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = T> + use<T, F> {
        let task = self.handle.spawn(work);
        async { task.await.expect("the controller's task runs to its end") }
    }

    pub async fn serve_client(&self, connection: u64, socket: Socket) -> Result<()> {
        let (controller, outbox) = (Arc::clone(&self.controller), session::outbox(self.adopt(socket)?));
        self.clients.lock().unwrap().insert(connection, Arc::clone(&outbox));
        let cause = self.run(async move { session::serve(&controller, connection, outbox).await }).await;
        self.clients.lock().unwrap().remove(&connection);
        Err(cause)
    }

    pub async fn serve_link(&self, socket: Socket) -> Result<()> {
        let (controller, socket) = (Arc::clone(&self.controller), self.adopt(socket)?);
        self.run(async move { link::serve(&controller, socket).await }).await
    }

    /// Ends only if the controller's clock, or one of its steps, has failed.
    pub async fn watch_over(&self) {
        tokio::select! {
            biased;
            _ = self.handle.spawn(Arc::clone(&self.controller).keep_time()) => {}
            _ = self.handle.spawn(Arc::clone(&self.controller).keep_stepping(Arc::clone(&self.platform))) => {}
            () = self.reassure_clients() => {}
        }
    }

    /// Waits until the requests that have arrived are read, unless the controller is busy for long.
    pub async fn catch_up(&self) {
        let turn = self.handle.spawn(async {
            // A timer ends only after the sockets were polled, and the tasks which that woke come before a yield ends.
            tokio::time::sleep(Duration::from_millis(1)).await;
            tokio::task::yield_now().await;
        });
        _ = tokio::time::timeout(CATCH_UP_TIME_MAX, turn).await;
    }

    async fn reassure_clients(&self) {
        loop {
            tokio::time::sleep(TICK).await;
            let mut probe = self.handle.spawn(async {});
            for busy_ticks in 0.. {
                if tokio::time::timeout(TICK, &mut probe).await.is_ok() {
                    break;
                }
                for outbox in self.clients.lock().unwrap().values().filter(|_| busy_ticks < BUSY_TICKS_MAX) {
                    _ = outbox.queue(0, &Reply::from(Done {})).map(|()| outbox.flush_now());
                }
            }
        }
    }

    fn adopt(&self, socket: Socket) -> io::Result<Socket> {
        let attach = socket.detach();
        let _there = self.handle.enter();
        attach()
    }
}
