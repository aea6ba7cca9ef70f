//! Takes in connections, and hands each to the service that it asks for.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use headrace_net::{Identity, Listener, Socket, Token, admit};
use headrace_protocol::messages::Service;
use headrace_protocol::{ErrorKind, Result, error};
use tokio::task::JoinSet;

use crate::controller_threads::ControllerThreads;
use crate::late_join::LateJoin;
use crate::unit::Unit;
use crate::{bulk, session};

const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

pub struct Services {
    pub ledger: Option<ControllerThreads>,
    pub unit: Option<Arc<Unit>>,
    pub late_join: Option<LateJoin>,
    pub tokens: Arc<Mutex<Vec<Token>>>,
    pub identity: Identity,
    pub last_connection: AtomicU64,
}

impl Services {
    /// Never ends, unless a connection's task panics: the state may then be half changed, so the server has to stop.
    pub async fn accept_from(self: &Arc<Self>, listener: &Listener) {
        let mut connections = JoinSet::new();
        let mut is_failing = false;
        loop {
            let accepted = tokio::select! {
                biased;
                accepted = listener.accept() => accepted,
                Some(ended) = connections.join_next() => if ended.is_ok() { continue } else { return },
            };
            let was_failing = std::mem::replace(&mut is_failing, accepted.is_err());
            match accepted {
                Ok(socket) => _ = connections.spawn(Arc::clone(self).run_connection(socket)),
                Err(cause) => {
                    if !was_failing {
                        tracing::warn!("cannot accept connections for now: {cause}");
                    }
                    tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                }
            }
        }
    }

    async fn run_connection(self: Arc<Self>, socket: Socket) {
        let peer = socket.peer().map_or_else(|| "a local client".into(), |address| address.to_string());
        match self.dispatch(socket).await {
            Err(refusal) if refusal.kind() != ErrorKind::Unavailable => tracing::warn!("turned away {peer}: {refusal}"),
            Err(cause) => tracing::debug!("{peer} is gone: {cause}"),
            Ok(()) => {}
        }
    }

    async fn dispatch(&self, socket: Socket) -> Result<()> {
        let offers = |service| match service {
            Service::Controller | Service::Link => self.ledger().map(drop),
            Service::Unit | Service::Bulk => self.unit().map(drop),
            Service::Introduction => self.late_join().map(drop),
        };
        let tokens = self.tokens.lock().unwrap().clone();
        let service = admit(&socket, &tokens, self.identity, offers).await?;
        let connection = self.last_connection.fetch_add(1, Relaxed);
        match service {
            Service::Controller => self.ledger()?.serve_client(connection, socket).await,
            Service::Link => self.ledger()?.serve_link(socket).await,
            Service::Introduction => self.late_join()?.serve(&socket, &self.tokens).await,
            Service::Unit => {
                if socket.peer().is_none() {
                    socket.send_descriptor(self.unit()?.arena.file()).await?;
                }
                Err(self.unit()?.serve(connection, session::outbox(socket)).await)
            }
            Service::Bulk => {
                let (unit, attach) = (Arc::clone(self.unit()?), socket.detach());
                unit.peers.runtime()?.spawn(async move { bulk::serve(&unit, connection, &attach()?).await });
                Ok(())
            }
        }
    }

    fn ledger(&self) -> Result<&ControllerThreads> {
        let refusal = || error!(InvalidInput, "this is a storage unit; give its controller's address");
        self.ledger.as_ref().ok_or_else(refusal)
    }

    fn late_join(&self) -> Result<&LateJoin> {
        self.late_join.as_ref().ok_or_else(|| error!(InvalidInput, "this server is not waiting for a controller"))
    }

    fn unit(&self) -> Result<&Arc<Unit>> {
        self.unit.as_ref().ok_or_else(|| error!(InvalidInput, "this controller has no storage unit of its own"))
    }
}
