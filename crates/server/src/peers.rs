//! A unit's bulk connections to other units, and the threads on which all of its bulk transfers run.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use headrace_memory::Arena;
use headrace_memory::host::core_count;
use headrace_net::{Dialer, Encryption, Socket, Token};
use headrace_protocol::messages::{Read, Service, Source};
use headrace_protocol::{Extents, Result, ensure, error};
use tokio::runtime::Handle;
use tokio::time::Instant;

use crate::platform::Platform;

/// More would only compete for memory bandwidth.
const BULK_THREADS_MAX: usize = 8;
/// For this long after a failure, a unit is not asked for what another can give.
const SUSPICION: Duration = Duration::from_secs(60);

pub struct Peers {
    /// Going by the last fetch of weights.
    pub is_link_slow: AtomicBool,
    platform: Arc<dyn Platform>,
    /// The last is the deployment's.
    tokens: Arc<Mutex<Vec<Token>>>,
    encryption: Encryption,
    /// Started by the first TCP transfer, since a deployment on one host never needs it.
    runtime: Mutex<Option<Handle>>,
    /// By incarnation, like `failed_at`.
    idle: Mutex<BTreeMap<u64, Vec<Socket>>>,
    failed_at: Mutex<BTreeMap<u64, Instant>>,
}

impl Peers {
    pub fn new(platform: Arc<dyn Platform>, tokens: Arc<Mutex<Vec<Token>>>, encryption: Encryption) -> Self {
        let (is_link_slow, runtime, idle, failed_at) = Default::default();
        Self { is_link_slow, platform, tokens, encryption, runtime, idle, failed_at }
    }

    pub fn dialer(&self) -> Result<Dialer> {
        Ok(Dialer::new(self.tokens.lock().unwrap().last().cloned(), false)?.following(self.encryption))
    }

    pub fn runtime(&self) -> io::Result<Handle> {
        let mut slot = self.runtime.lock().unwrap();
        let threads = || core_count().min(BULK_THREADS_MAX);
        let runtime = slot.take().map_or_else(|| self.platform.runtime("headrace-bulk", threads()), Ok)?;
        Ok(slot.insert(runtime).clone())
    }

    pub fn is_suspect(&self, peer: &Source) -> bool {
        self.failed_at.lock().unwrap().get(&peer.incarnation).is_some_and(|at| at.elapsed() < SUSPICION)
    }

    /// To be called now and then, since peers come and go.
    pub fn tidy(&self) {
        self.idle.lock().unwrap().clear();
        self.failed_at.lock().unwrap().retain(|_, at| at.elapsed() < SUSPICION);
    }

    /// Fills `extents` from the peer, on the [runtime](Self::runtime). The inner error is the peer's own answer.
    pub async fn read(&self, peer: &Source, read: Read, arena: &Arena, extents: &Extents) -> Result<Result<()>> {
        let reading = async {
            let socket = self.connect(peer).await?;
            let answer = socket.begin_read(read).await?.and_then(|pinned| {
                ensure!(pinned.has_bytes(), NotFound, "the bytes have been freed");
                Ok(())
            });
            if answer.is_ok() {
                socket.receive_into_arena(arena, extents).await?;
            }
            self.idle.lock().unwrap().entry(peer.incarnation).or_default().push(socket);
            Ok(answer)
        };
        reading.await.map_err(|cause: headrace_protocol::Error| {
            self.idle.lock().unwrap().remove(&peer.incarnation);
            self.failed_at.lock().unwrap().insert(peer.incarnation, Instant::now());
            error!(Unavailable, "lost the storage unit at {}: {cause}", peer.address.escape_debug())
        })
    }

    async fn connect(&self, peer: &Source) -> Result<Socket> {
        if let Some(socket) = self.idle.lock().unwrap().get_mut(&peer.incarnation).and_then(Vec::pop) {
            return Ok(socket);
        }
        let address = peer.address.parse().map_err(|_| error!(InvalidInput, "it has no usable address"))?;
        self.dialer()?.dial_known(address, peer.incarnation, Service::Bulk).await
    }
}
