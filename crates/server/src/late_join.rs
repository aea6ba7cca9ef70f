//! A unit that starts before it knows its controller, as the hand-wired units of `transfer_queue` do.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use headrace_net::{Socket, Token, patiently};
use headrace_protocol::messages::{Contact, Done, Introduce, Reply, Report};
use headrace_protocol::{Result, ensure, error};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{Mutex as AsyncMutex, oneshot};

use crate::link::{Joining, Link};
use crate::unit::Unit;

pub struct LateJoin {
    unit: Arc<Unit>,
    contact: Contact,
    deployment: Option<u64>,
    patience: Duration,
    /// Locked while joining, so that a second introduction returns only once the unit has joined.
    state: AsyncMutex<State>,
}

struct State {
    /// The incarnation of the controller that was joined.
    controller: Option<u64>,
    unused: Option<(UnboundedReceiver<Report>, oneshot::Sender<Link>)>,
}

impl LateJoin {
    /// The returned link starts to run with the first introduction.
    pub fn new(
        unit: Arc<Unit>,
        contact: Contact,
        deployment: Option<u64>,
        patience: Duration,
        reports: UnboundedReceiver<Report>,
    ) -> (Self, Link) {
        let (joined, link) = oneshot::channel::<Link>();
        let state = AsyncMutex::new(State { controller: None, unused: Some((reports, joined)) });
        let link = async {
            link.await.unwrap_or_else(|_| Box::pin(async { error!(Unavailable, "the server has stopped") })).await
        };
        (Self { unit, contact, deployment, patience, state }, Box::pin(link))
    }

    /// The first of `tokens` is the unit's own. The controller's is added to them.
    pub async fn serve(&self, socket: &Socket, tokens: &Mutex<Vec<Token>>) -> Result<()> {
        let request = patiently(socket.receive_request()).await?;
        socket.send_frame(&Reply::from(self.join(request, tokens).await)).await
    }

    async fn join(&self, request: Introduce, tokens: &Mutex<Vec<Token>>) -> Result<Done> {
        let mut state = self.state.lock().await;
        if let Some(controller) = state.controller {
            ensure!(controller == request.incarnation, InvalidInput, "it belongs to another controller");
            return Ok(Done {});
        }
        let token = tokens.lock().unwrap()[0].unmask(&request.masked_token)?;
        // Clients may come as soon as the controller has heard of the unit.
        tokens.lock().unwrap().push(token);
        let (dialer, controller, contact) = (self.unit.peers.dialer()?, request.controller, self.contact.clone());
        let joining = Joining { dialer, controller, contact, deployment: self.deployment, patience: self.patience };
        let socket =
            joining.connect(false, Duration::ZERO).await.inspect_err(|_| tokens.lock().unwrap().truncate(1))?;
        state.controller = Some(request.incarnation);
        if let Some((reports, link)) = state.unused.take() {
            _ = link.send(joining.into_link(socket, Arc::clone(&self.unit), reports));
        }
        _ = self.unit.is_ready.subscribe().wait_for(|&is_ready| is_ready).await;
        Ok(Done {})
    }
}
