//! Gets a session with a controller that has a data folder a new connection.

use headrace_net::{Dialed, Dialer, Socket};
use headrace_protocol::limits::HANDSHAKE_BYTES_MAX;
use headrace_protocol::messages::{Attach, Attached, Reply, ReplyBody, Request, Service};
use headrace_protocol::{Error, Result, error};

/// How to reach the controller of one deployment, whichever run of it that is.
pub struct WayBack {
    pub dialer: Dialer,
    /// As the caller gave it, since a name may come to stand for another host.
    pub address: String,
    pub deployment: u64,
}

pub fn has_restarted(controller: &str) -> Error {
    let advice = "load a checkpoint, or connect anew to start empty";
    error!(Unavailable, "{controller} has restarted, and lost all that was stored; {advice}").lasting()
}

impl WayBack {
    pub async fn dial(&self, controller: &str) -> Result<Socket> {
        let dialing = self.dialer.dial(&self.address, Service::Controller);
        let Dialed { socket, identity, .. } =
            dialing.await.map_err(|it| it.context(format!("cannot reach {controller}")))?;
        if identity.deployment == Some(self.deployment) { Ok(socket) } else { Err(has_restarted(controller)) }
    }
}

pub async fn attach(socket: &Socket, request: Attach) -> Result<Attached> {
    socket.send_frame(&Request::from(request)).await?;
    loop {
        let reply: Reply = socket.receive_frame(HANDSHAKE_BYTES_MAX).await?;
        // A busy controller says now and then that it is alive.
        if !matches!(reply.body, Some(ReplyBody::Done(_))) {
            return reply.into_result();
        }
    }
}
