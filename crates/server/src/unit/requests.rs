//! What a unit does for each request on a client's connection.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use headrace_net::{SILENT_TICKS_MAX, TICK, simulated, within_ticks};
use headrace_protocol::limits::ENCLOSED_BYTES_MAX;
use headrace_protocol::messages::{Done, Origin, Pin, Pinned, Reply, RequestBody, Reserve, Reserved, Usage};
use headrace_protocol::{Error, Result, Slices, Ticket, ensure};
use headrace_store::Purpose;
use tokio::time::Instant;

use super::{LOAD_TIME_MAX, State, Unit, filled};
use crate::session::{resident_bytes, unknown_request};

/// How long a refusal waits for the controller's orders while none of them frees anything.
const BARRIER_TICKS_MAX: u32 = 3;
/// How long room is kept for a write to existing rows while nothing is being freed.
const PRECEDENCE_IDLE_TIME: Duration = Duration::from_secs(3);
const SPILL_CHECK_PERIOD: Duration = Duration::from_millis(20);

impl Unit {
    /// `None` if the reply comes later, or never.
    pub(super) fn handle(self: &Arc<Self>, ticket: Ticket, request: RequestBody) -> Option<Reply> {
        match request {
            RequestBody::Ping(_) => Some(Done {}.into()),
            RequestBody::Reserve(reserve) => self.reserve(ticket, reserve).transpose().map(Reply::from),
            RequestBody::Insist(insist) => Some(self.insist(ticket, Duration::from_millis(insist.timeout_ms)).into()),
            RequestBody::Pin(Pin { slices, origin: Some(origin) }) => {
                self.pin_mirrors(ticket, origin, slices);
                None
            }
            RequestBody::Pin(pin) => self.pin(ticket, pin.slices).transpose().map(Reply::from),
            RequestBody::PinView(view) => Some(self.change(|state| state.pin_view(ticket, &view)).into()),
            RequestBody::Release(release) => {
                self.release(Ticket { request: release.request, ..ticket });
                None
            }
            RequestBody::Filled(filled) => {
                self.change(|state| state.store.note_filled(Ticket { request: filled.request, ..ticket }));
                None
            }
            RequestBody::Persist(persist) => {
                self.persist(ticket, Ticket { request: persist.request, ..ticket }).err().map(Reply::from)
            }
            RequestBody::Measure(_) => {
                // These come from the real machine, which a simulated run must not depend on.
                let (rss, operations) =
                    if simulated::is_active() { Default::default() } else { (resident_bytes(), self.meter.read()) };
                Some(Usage { rss, operations, ..self.change(|state| state.measure()) }.into())
            }
            _ => Some(unknown_request().into()),
        }
    }

    /// `None` if the answer waits for the disk.
    fn fill(
        self: &Arc<Self>,
        state: &mut State,
        ticket: Ticket,
        space: &Reserved,
        bytes: &[u8],
    ) -> Result<Option<Reserved>> {
        self.arena.write(space.extents.iter(), &[bytes], &AtomicBool::new(false))?;
        if !state.clients.is_local(ticket.connection) {
            state.traffic.tcp_written += bytes.len() as u64;
        }
        if !state.store.usage().is_durable {
            return Ok(Some(filled(space.allocation, space.stored)));
        }
        state.store.persist(ticket, ticket)?;
        self.limit_wait(state, ticket);
        Ok(None)
    }

    fn reserve(self: &Arc<Self>, ticket: Ticket, request: Reserve) -> Result<Option<Reserved>> {
        ensure!(
            request.bytes.len() as u64 <= ENCLOSED_BYTES_MAX,
            InvalidInput,
            "a reservation encloses too many bytes"
        );
        let purpose = match request {
            Reserve { stays_in_memory: true, .. } => Purpose::Weights,
            Reserve { goes_first: true, .. } => Purpose::ExistingRows,
            _ => Purpose::NewRows,
        };
        self.change(|state| {
            ensure!(!state.is_draining, Unavailable, "the storage unit is being drained");
            if let Some(reservation) = state.store.reserve_as(ticket, request.length, &request.cell_runs, purpose)? {
                let reserved = self.hand_over(state, ticket, reservation);
                return if request.bytes.is_empty() {
                    Ok(Some(reserved))
                } else {
                    self.fill(state, ticket, &reserved, &request.bytes)
                };
            }
            let unit = Arc::clone(self);
            state.clients.start_timer(ticket, async move {
                tokio::time::sleep(Duration::from_millis(request.timeout_ms)).await;
                unit.outwait_frees().await;
                unit.outwait_spilling().await;
                unit.change(|state| state.refuse(ticket));
            });
            Ok(None)
        })
    }

    fn insist(self: &Arc<Self>, ticket: Ticket, time: Duration) -> Result<Done> {
        self.change(|state| {
            state.store.give_precedence(ticket)?;
            let unit = Arc::clone(self);
            state.clients.start_timer(ticket, async move {
                let reviewing = async {
                    let mut last = None;
                    loop {
                        last = Some(unit.change(|state| state.store.review_precedence(last)));
                        tokio::time::sleep(PRECEDENCE_IDLE_TIME).await;
                    }
                };
                let _: Result<(), _> = tokio::time::timeout(time, reviewing).await;
                unit.release(ticket);
            });
            Ok(Done {})
        })
    }

    fn pin(self: &Arc<Self>, ticket: Ticket, slices: Slices) -> Result<Option<Pinned>> {
        self.change(|state| {
            let pinned = state.pin(ticket, slices)?;
            if pinned.is_none() {
                self.limit_wait(state, ticket);
            }
            Ok(pinned)
        })
    }

    fn pin_mirrors(self: &Arc<Self>, ticket: Ticket, origin: Origin, slices: Slices) {
        let unit = Arc::clone(self);
        let mirroring = async move {
            let mirrored = unit.mirror(origin, &slices).await;
            unit.change(|state| {
                let pinned = mirrored.as_ref().map_err(Error::clone).and_then(|it| state.pin(ticket, it.0.clone()));
                pinned.transpose().into_iter().for_each(|pinned| state.clients.answer(ticket, pinned));
            });
        };
        self.change(|state| state.clients.start_timer(ticket, mirroring));
    }

    fn persist(self: &Arc<Self>, ticket: Ticket, reservation: Ticket) -> Result<()> {
        self.change(|state| state.store.persist(ticket, reservation).map(|()| self.limit_wait(state, ticket)))
    }

    /// For a request that waits for the disk.
    fn limit_wait(self: &Arc<Self>, state: &mut State, ticket: Ticket) {
        let unit = Arc::clone(self);
        state.clients.start_timer(ticket, async move {
            tokio::time::sleep(LOAD_TIME_MAX).await;
            unit.change(|state| state.refuse(ticket));
        });
    }

    /// The controller frees a large partition in steps.
    async fn outwait_frees(&self) {
        let held = || self.change(|state| state.store.holdings_bytes());
        let (mut barrier, mut before) = (std::pin::pin!(self.catch_up()), held());
        while within_ticks(BARRIER_TICKS_MAX, &mut barrier).await.is_none() && held() < before {
            before = held();
        }
    }

    /// A store is not full while its disk can make room. Returns once that has ended, or is stuck.
    async fn outwait_spilling(&self) {
        let (mut last_written, mut since) = (0, Instant::now());
        while let Some(written) = self.change(|it| it.store.may_yet_make_room().then(|| it.store.usage().disk_written))
        {
            if written != last_written {
                (last_written, since) = (written, Instant::now());
            } else if since.elapsed() > TICK * SILENT_TICKS_MAX {
                return;
            }
            tokio::time::sleep(SPILL_CHECK_PERIOD).await;
        }
    }
}
