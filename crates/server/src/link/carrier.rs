//! Carries messages over one connection after another, and loses none between them.
//!
//! Each frame's id counts the messages that its sender has received. What was not confirmed that way is sent again on
//! the next connection, which does no harm: reports and orders can be applied twice.

use std::collections::VecDeque;

use headrace_net::{Inbox, Outbox, SILENT_TICKS_MAX, Socket, TICK, silence};
use headrace_protocol::Error;
use headrace_protocol::frame::Framed;
use headrace_protocol::limits::REPLY_BYTES_MAX;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::MissedTickBehavior;

pub struct Carrier<Out> {
    fresh: UnboundedReceiver<Out>,
    unconfirmed: VecDeque<Out>,
    gives_up_on_silence: bool,
}

impl<Out: Framed> Carrier<Out> {
    /// Otherwise it is left to the kernel to notice a vanished host.
    pub fn new(fresh: UnboundedReceiver<Out>, gives_up_on_silence: bool) -> Self {
        Self { fresh, unconfirmed: VecDeque::new(), gives_up_on_silence }
    }

    /// Runs until the connection breaks, and sends a `heartbeat` at every tick. Nothing is lost if it is cancelled.
    pub async fn carry<In: Framed>(
        &mut self,
        socket: Socket,
        heartbeat: impl Fn() -> Out,
        receive: impl Fn(In),
    ) -> Error {
        let (outbox, mut inbox) = (Outbox::new(socket, REPLY_BYTES_MAX), Inbox::new(REPLY_BYTES_MAX));
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let exchange = async {
            let (mut received, mut confirmed, mut silent_ticks) = (0, 0, 0);
            self.unconfirmed.iter().try_for_each(|message| outbox.queue(0, message))?;
            loop {
                while let Some((count, message)) = inbox.pop()? {
                    let newly = usize::try_from(count.saturating_sub(confirmed)).unwrap_or(usize::MAX);
                    self.unconfirmed.drain(..newly.min(self.unconfirmed.len()));
                    (received, confirmed) = (received + 1, count);
                    receive(message);
                }
                // In this order, neither end falls silent under a flood.
                let message = tokio::select! {
                    biased;
                    _ = ticks.tick() => {
                        silent_ticks += u32::from(self.gives_up_on_silence);
                        if silent_ticks > SILENT_TICKS_MAX {
                            return Err(silence().into());
                        }
                        heartbeat()
                    }
                    filled = inbox.fill(outbox.socket()) => {
                        silent_ticks = filled.map(|()| 0)?;
                        continue;
                    }
                    Some(message) = self.fresh.recv() => message,
                };
                outbox.queue(received, &message)?;
                outbox.flush_soon();
                self.unconfirmed.push_back(message);
            }
        };
        tokio::select! {
            biased;
            Err::<(), _>(cause) = exchange => cause,
            cause = outbox.run() => cause,
        }
    }
}
