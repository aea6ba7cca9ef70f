use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use headrace_net::{Socket, patiently};
use headrace_protocol::messages::{Contact, Done, Join, Orders, Reply};
use headrace_protocol::{Result, ensure, error};
use tokio::sync::mpsc::unbounded_channel;

use super::carrier::Carrier;
use crate::controller::Controller;

/// A unit that is away for longer has to start afresh. Until then, the orders for it are kept.
const ABSENCE_MAX: Duration = Duration::from_secs(15 * 60);

pub async fn serve(controller: &Controller, socket: Socket) -> Result<()> {
    let join: Join = patiently(socket.receive_request()).await?;
    let (fits, Join { contact, is_back, .. }) = (controller.check_fits(&join), join);
    let Err(socket) = controller.hand_to_known_unit(contact.incarnation, socket) else { return Ok(()) };
    let contact = match is_back {
        true => Err(error!(NotFound, "it does not know this unit, having restarted or given up on it")),
        false => fits.and_then(|()| reachable(contact, socket.peer(), socket.local_address())),
    };
    match contact {
        Ok(contact) => attend(controller, contact, socket).await,
        Err(refusal) => socket.send_frame(&Reply::from(refusal)).await?,
    }
    Ok(())
}

/// Looks after one incarnation of a unit, through all of its connections.
async fn attend(controller: &Controller, contact: Contact, mut socket: Socket) {
    let ((orders, given), (successors, mut next_sockets)) = (unbounded_channel(), unbounded_channel());
    let (address, mut carrier) = (contact.address.clone(), Carrier::new(given, true));
    let unit = controller.join_unit(contact, orders, successors);
    tracing::info!("storage unit {unit} joined from {address}");
    loop {
        let carrying = async {
            match socket.send_frame(&Reply::from(Done {})).await {
                Ok(()) => carrier.carry(socket, Orders::default, |report| controller.hear_unit(unit, &report)).await,
                Err(cause) => cause,
            }
        };
        let cause = tokio::select! {
            biased;
            Some(next) = next_sockets.recv() => {
                socket = next;
                continue;
            }
            cause = carrying => cause,
        };
        if !controller.lose_unit(unit) {
            tracing::info!("storage unit {unit} at {address} has been drained, and has left");
            break;
        }
        if !controller.is_ending.load(Relaxed) {
            tracing::warn!("lost storage unit {unit} at {address}: {cause}");
        }
        let Ok(Some(next)) = tokio::time::timeout(ABSENCE_MAX, next_sockets.recv()).await else { break };
        socket = next;
        if !controller.regain_unit(unit) {
            break;
        }
        tracing::warn!("storage unit {unit} at {address} is back, with its cells");
    }
    controller.forget_unit(unit);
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
