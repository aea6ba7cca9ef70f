//! The controller's threads: one for the ledger, and some for its sockets.
//!
//! A request on millions of rows can keep them busy for longer than clients tolerate silence, so meanwhile the server's
//! main thread admits newcomers and tells the others to go on waiting.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use headrace_net::{Outbox, Socket, TICK};
use headrace_protocol::Result;
use headrace_protocol::messages::{Done, Reply};
use tokio::runtime::Handle;

use crate::controller::{Batch, Controller};
use crate::platform::Platform;
use crate::{link, session};

/// A controller that is busy for longer counts as stuck, and its clients are left to give up.
const BUSY_TICKS_MAX: u32 = 300;
const CATCH_UP_TIME_MAX: Duration = Duration::from_secs(5);
/// Another thread is started once each has this many. Fewer gain less from it than they lose in waking each other.
const CONNECTIONS_PER_THREAD: usize = 8;

pub struct ControllerThreads {
    pub controller: Arc<Controller>,
    platform: Arc<dyn Platform>,
    ledger: Handle,
    /// Each connection holds a reference to its thread.
    socket_threads: Mutex<Vec<Arc<Handle>>>,
    clients: Mutex<BTreeMap<u64, Arc<Outbox>>>,
}

impl ControllerThreads {
    pub fn start(platform: &Arc<dyn Platform>, make: impl FnOnce() -> Result<Arc<Controller>>) -> Result<Self> {
        let ledger = platform.runtime("headrace-ledger", 1)?;
        let controller = {
            let _there = ledger.enter();
            make()?
        };
        let (socket_threads, clients) = Default::default();
        Ok(Self { controller, platform: Arc::clone(platform), ledger, socket_threads, clients })
    }

    /// For a link within the process.
    pub fn run_beside_sockets<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        work: F,
    ) -> io::Result<impl Future<Output = T> + use<T, F>> {
        Ok(run_on(self.choose_socket_thread()?, work))
    }

    pub async fn serve_client(&self, connection: u64, socket: Socket) -> Result<()> {
        let (thread, socket) = self.adopt(socket)?;
        let (controller, platform) = (Arc::clone(&self.controller), Arc::clone(&self.platform));
        let outbox = session::outbox(socket);
        self.clients.lock().unwrap().insert(connection, Arc::clone(&outbox));
        let cause = run_on(thread, async move { controller.serve(connection, outbox, &*platform).await }).await;
        self.clients.lock().unwrap().remove(&connection);
        Err(cause)
    }

    pub async fn serve_link(&self, socket: Socket) -> Result<()> {
        let (controller, (thread, socket)) = (Arc::clone(&self.controller), self.adopt(socket)?);
        run_on(thread, async move { link::serve(&controller, socket).await }).await
    }

    /// Ends only if the ledger's thread has failed.
    pub async fn watch_over(&self) {
        let (controller, platform) = (|| Arc::clone(&self.controller), || Arc::clone(&self.platform));
        tokio::select! {
            biased;
            _ = self.ledger.spawn(controller().keep_time()) => {}
            _ = self.ledger.spawn(controller().keep_stepping(platform())) => {}
            _ = self.ledger.spawn(controller().keep_deciding(platform())) => {}
            () = self.reassure_clients() => {}
        }
    }

    /// Waits until the requests that have arrived are decided, unless the controller is busy for long.
    pub async fn catch_up(&self) {
        // A connection whose batch had to queue reads on only after the first.
        _ = tokio::time::timeout(CATCH_UP_TIME_MAX, self.probe().then(|()| self.probe())).await;
    }

    /// Takes the way of a request, from each thread to the ledger and back.
    async fn probe(&self) {
        let probe_from = |thread: &Arc<Handle>| {
            let (controller, platform) = (Arc::clone(&self.controller), Arc::clone(&self.platform));
            thread.spawn(async move {
                // A timer ends only after the sockets were polled, and the tasks which that woke come before a yield ends.
                tokio::time::sleep(Duration::from_millis(1)).await;
                tokio::task::yield_now().await;
                controller.decide(Batch::default(), &*platform).await
            })
        };
        let probes = Vec::from_iter(self.socket_threads.lock().unwrap().iter().map(probe_from));
        join_all(probes).await;
    }

    async fn reassure_clients(&self) {
        loop {
            tokio::time::sleep(TICK).await;
            let mut probe = std::pin::pin!(self.probe());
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

    fn choose_socket_thread(&self) -> io::Result<Arc<Handle>> {
        let threads = &mut *self.socket_threads.lock().unwrap();
        let are_full = threads.iter().all(|thread| Arc::strong_count(thread) > CONNECTIONS_PER_THREAD);
        if are_full && threads.len() < self.platform.scale().socket_threads_max {
            match self.platform.runtime("headrace-io", 1) {
                Ok(thread) => threads.push(Arc::new(thread)),
                Err(cause) if threads.is_empty() => return Err(cause),
                Err(_) => {}
            }
        }
        Ok(Arc::clone(threads.iter().min_by_key(|thread| Arc::strong_count(thread)).expect("one was started")))
    }

    fn adopt(&self, socket: Socket) -> io::Result<(Arc<Handle>, Socket)> {
        let (thread, attach) = (self.choose_socket_thread()?, socket.detach());
        let socket = {
            let _there = thread.enter();
            attach()?
        };
        Ok((thread, socket))
    }
}

/// If the work panics, so does the caller.
fn run_on<T: Send + 'static>(
    thread: Arc<Handle>,
    work: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> {
    let task = thread.spawn(work);
    async move {
        let _counted = thread;
        task.await.expect("the controller's task runs to its end")
    }
}
