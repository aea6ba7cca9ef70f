use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use headrace_net::{Dialer, Socket, TICK};
use headrace_protocol::messages::{Contact, Done, Join, Report, Service};
use headrace_protocol::{Error, ErrorKind, Result};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::Instant;

use super::carrier::Carrier;
use crate::controller::Controller;
use crate::unit::Unit;

const PAUSE_BETWEEN_ATTEMPTS: Duration = Duration::from_millis(50);

/// It ends when the unit has lost its controller for good.
pub type Link = Pin<Box<dyn Future<Output = Error> + Send>>;

/// Whether a link has ended because the controller is a new one, or has given up on the unit.
pub fn is_forgotten(cause: &Error) -> bool {
    cause.kind() == ErrorKind::NotFound
}

pub fn join_in_process(
    controller: Arc<Controller>,
    unit: Arc<Unit>,
    contact: Contact,
    mut reports: UnboundedReceiver<Report>,
) -> Link {
    let ((sender, mut orders), (successors, _)) = (unbounded_channel(), unbounded_channel());
    let id = controller.join_unit(contact, sender, successors);
    Box::pin(async move {
        let mut ticks = tokio::time::interval(TICK);
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => controller.hear_unit(id, &unit.heartbeat()),
                Some(orders) = orders.recv() => unit.obey(&orders),
                Some(report) = reports.recv() => controller.hear_unit(id, &report),
            }
        }
    })
}

pub struct Joining {
    pub dialer: Dialer,
    pub controller: String,
    pub contact: Contact,
    /// Whose data folder the unit has, unless that is still empty.
    pub deployment: Option<u64>,
    /// How long to keep trying once the link has broken.
    pub patience: Duration,
}

impl Joining {
    /// Keeps trying for `patience`, as long as the controller is merely unavailable.
    pub async fn connect(&self, is_back: bool, patience: Duration) -> Result<Socket> {
        let started = Instant::now();
        loop {
            match self.attempt(is_back).await {
                Err(cause) if cause.kind() == ErrorKind::Unavailable && started.elapsed() < patience => {
                    tokio::time::sleep((started.elapsed() / 16).clamp(PAUSE_BETWEEN_ATTEMPTS, TICK)).await;
                }
                outcome if is_back => return outcome,
                outcome => return outcome.map_err(|cause| cause.context(format_args!("cannot join {}", self.name()))),
            }
        }
    }

    pub fn into_link(self, mut socket: Socket, unit: Arc<Unit>, reports: UnboundedReceiver<Report>) -> Link {
        unit.controller.get_or_init(|| self.controller.clone());
        Box::pin(async move {
            // A controller may be busy or paused for long, and the unit has nothing better to do than wait.
            let mut carrier = Carrier::new(reports, false);
            loop {
                let cause = carrier.carry(socket, || unit.heartbeat(), |orders| unit.obey(&orders)).await;
                tracing::warn!("the link to {} broke: {cause}", self.name());
                socket = match self.connect(true, self.patience).await {
                    Ok(socket) => socket,
                    Err(cause) => return cause.context(format_args!("lost {}", self.name())),
                };
                tracing::info!("back with {}", self.name());
            }
        })
    }

    async fn attempt(&self, is_back: bool) -> Result<Socket> {
        let socket = self.dialer.dial(&self.controller, Service::Link).await?.socket;
        socket.exchange::<Done>(Join { contact: self.contact.clone(), is_back, deployment: self.deployment }).await?;
        Ok(socket)
    }

    fn name(&self) -> String {
        format!("the controller at {}", self.controller.escape_debug())
    }
}
