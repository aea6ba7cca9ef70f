//! The link between a unit and its controller: reports go up it and orders come down. When it breaks, the unit is lost.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use headrace_net::{Dialer, Inbox, Outbox, Socket, patiently};
use headrace_protocol::limits::{HANDSHAKE_BYTES_MAX, REPLY_BYTES_MAX};
use headrace_protocol::messages::{Contact, Done, Join, Reply, Report, Request, Service};
use headrace_protocol::{Error, Result, ensure, error};
use prost::Message;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::controller::Controller;
use crate::unit::Unit;

/// The unit's end of a link. It ends when the link breaks.
pub type Link = Pin<Box<dyn Future<Output = Error> + Send>>;

pub fn join_in_process(
    controller: Arc<Controller>,
    unit: Arc<Unit>,
    contact: Contact,
    mut reports: UnboundedReceiver<Report>,
) -> Link {
    let (sender, mut orders) = unbounded_channel();
    let id = controller.join_unit(contact, sender);
    Box::pin(async move {
        loop {
            tokio::select! {
                Some(orders) = orders.recv() => unit.obey(&orders),
                Some(report) = reports.recv() => controller.hear_unit(id, &report),
            }
        }
    })
}

pub struct Joined {
    socket: Socket,
    controller: String,
}

pub async fn join(dialer: &Dialer, address: &str, contact: Contact) -> Result<Joined> {
    let controller = format!("the controller at {}", address.escape_debug());
    let joining = async {
        let socket = dialer.dial(address, Service::Link).await?.socket;
        socket.send_frame(&Request::from(Join { contact })).await?;
        socket.receive_frame::<Reply>(HANDSHAKE_BYTES_MAX).await?.into_result::<Done>()?;
        Ok::<_, Error>(socket)
    };
    let socket = joining.await.map_err(|error| error.context(format_args!("cannot join {controller}")))?;
    Ok(Joined { socket, controller })
}

impl Joined {
    pub fn into_link(self, unit: Arc<Unit>, reports: UnboundedReceiver<Report>) -> Link {
        Box::pin(async move {
            let cause = carry(self.socket, reports, |orders| unit.obey(&orders)).await;
            cause.context(format_args!("lost {}", self.controller))
        })
    }
}

/// The controller's end of a link.
pub async fn serve(controller: &Controller, socket: Socket) -> Result<()> {
    let join = Join::try_from(patiently(socket.receive_frame::<Request>(HANDSHAKE_BYTES_MAX)).await?)?;
    let contact = match reachable(join.contact, socket.peer(), socket.local_address()) {
        Ok(contact) => contact,
        Err(refusal) => return socket.send_frame(&Reply::from(refusal)).await,
    };
    let (address, (sender, orders)) = (contact.address.clone(), unbounded_channel());
    let unit = controller.join_unit(contact, sender);
    tracing::info!("storage unit {unit} joined from {address}");
    let cause = match socket.send_frame(&Reply::from(Done {})).await {
        Ok(()) => carry(socket, orders, |report| controller.hear_unit(unit, &report)).await,
        Err(cause) => cause,
    };
    controller.lose_unit(unit);
    tracing::warn!("lost storage unit {unit} at {address}: {cause}");
    Ok(())
}

/// Gives the contact an address that clients can use. `peer` and `local` are the ends of the link, if it is TCP.
fn reachable(contact: Contact, peer: Option<SocketAddr>, local: Option<SocketAddr>) -> Result<Contact> {
    let mut address: SocketAddr =
        contact.address.parse().map_err(|_| error!(InvalidInput, "{:?} is not an address", contact.address))?;
    let peer = peer.map(|peer| peer.ip().to_canonical());
    if let Some(other_host) = peer.filter(|&ip| !ip.is_loopback() && Some(ip) != local.map(|it| it.ip().to_canonical()))
    {
        ensure!(
            !address.ip().is_loopback(),
            InvalidInput,
            "the unit listens on {address}, which other hosts cannot reach; have it listen on {other_host}"
        );
        if address.ip().is_unspecified() {
            address.set_ip(other_host);
        }
    }
    Ok(Contact { address: address.to_string(), ..contact })
}

/// Sends what comes out of `outgoing`, and hands what arrives to `receive`.
async fn carry<Out: Message, In: Message + Default>(
    socket: Socket,
    mut outgoing: UnboundedReceiver<Out>,
    receive: impl Fn(In),
) -> Error {
    let (outbox, mut inbox) = (Outbox::new(socket, REPLY_BYTES_MAX), Inbox::new(REPLY_BYTES_MAX));
    let exchange = async {
        loop {
            tokio::select! {
                message = inbox.next(outbox.socket()) => receive(message?),
                Some(message) = outgoing.recv() => outbox.queue(0, &message).map(|()| outbox.flush_soon())?,
            }
        }
    };
    tokio::select! {
        Err::<(), _>(cause) = exchange => cause,
        cause = outbox.run() => cause,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address_of(listen: &str, peer: Option<&str>) -> Result<String> {
        let contact = Contact { address: listen.into(), ..Contact::default() };
        let local = peer.and("192.0.2.1:7".parse().ok());
        Ok(reachable(contact, peer.map(|peer| peer.parse().unwrap()), local)?.address)
    }

    #[test]
    fn a_unit_on_another_host_gets_an_address_that_clients_can_reach() {
        assert_eq!(address_of("0.0.0.0:5", Some("192.0.2.2:9")).unwrap(), "192.0.2.2:5");
        assert!(address_of("127.0.0.1:5", Some("192.0.2.2:9")).is_err());
    }

    #[test]
    fn a_unit_on_the_controllers_host_keeps_its_address() {
        for peer in [None, Some("127.0.0.1:9"), Some("192.0.2.1:9")] {
            assert_eq!(address_of("127.0.0.1:5", peer).unwrap(), "127.0.0.1:5");
            assert_eq!(address_of("0.0.0.0:5", peer).unwrap(), "0.0.0.0:5");
        }
    }
}
