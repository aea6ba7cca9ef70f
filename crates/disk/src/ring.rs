//! Drives blocks through one io_uring.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use io_uring::{IoUring, Probe, opcode, types};

use crate::Settings;
use crate::operation::Operation;
use crate::plan::{Memory, Plan};

const RETRY_PAUSE: Duration = Duration::from_millis(1);

/// Fails where a seccomp filter, a sysctl or the kernel's age rules io_uring out.
pub fn open(queue_depth: usize) -> io::Result<IoUring> {
    let ring = IoUring::builder().dontfork().build(queue_depth as u32)?;
    let mut probe = Probe::new();
    ring.submitter().register_probe(&mut probe)?;
    if !probe.is_supported(opcode::Read::CODE) || !probe.is_supported(opcode::Write::CODE) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    // A filter may refuse this call alone.
    ring.submit()?;
    Ok(ring)
}

/// Takes blocks until none is left or one fails. The kernel has let go of all memory when this returns.
pub fn run<'a>(ring: &mut IoUring, plan: &Plan<'a>, bounces: Vec<&'a mut [u8]>, settings: &Settings) -> io::Result<()> {
    let depth = settings.queue_depth.min(plan.block_count);
    let slots = (0..depth).map(|_| None).collect();
    let mut flight = Flight { ring, slots, vacant: (0..depth).collect(), bounces, unanswered: 0 };
    let mut next = plan.next_block();
    loop {
        if settings.overlap || flight.unanswered == 0 {
            while let Some(block) = next.take_if(|block| flight.has_room(block.needs_bounce())) {
                let bounce = if block.needs_bounce() { flight.bounces.pop() } else { None };
                // The device is to work on this block while the next is copied.
                let is_urgent = settings.single_submit || bounce.is_some();
                flight.start(Operation::start(block, bounce));
                if is_urgent {
                    flight.enter(0)?;
                }
                next = plan.next_block();
            }
        }
        if flight.unanswered == 0 {
            return Ok(());
        }
        flight.take_answers()?;
    }
}

/// The operations whose memory the kernel may be using. Dropping it waits for them.
struct Flight<'r, 'a> {
    ring: &'r mut IoUring,
    slots: Vec<Option<Operation<'a>>>,
    vacant: Vec<usize>,
    bounces: Vec<&'a mut [u8]>,
    /// Requests that are queued or submitted.
    unanswered: usize,
}

impl<'a> Flight<'_, 'a> {
    fn has_room(&self, needs_bounce: bool) -> bool {
        !(self.vacant.is_empty() || needs_bounce && self.bounces.is_empty())
    }

    fn start(&mut self, operation: Operation<'a>) {
        let slot = self.vacant.pop().expect("there is room");
        self.slots[slot] = Some(operation);
        self.queue(slot);
    }

    fn queue(&mut self, slot: usize) {
        let (file, offset, memory) = self.slots[slot].as_mut().expect("the slot is in use").request();
        let fd = types::Fd(file.as_fd().as_raw_fd());
        let entry = match memory {
            Memory::Target(it) => opcode::Read::new(fd, it.as_mut_ptr(), it.len() as u32).offset(offset).build(),
            Memory::Source(it) => opcode::Write::new(fd, it.as_ptr(), it.len() as u32).offset(offset).build(),
        };
        // SAFETY: the slot borrows the file and the memory until the answer is taken, and `drop` waits for every
        // submitted request. One that is left unsubmitted never runs, since the engine discards a ring that holds any.
        unsafe { self.ring.submission().push(&entry.user_data(slot as u64)) }.expect("each slot has a place");
        self.unanswered += 1;
    }

    /// Submits what is queued, and waits for `answers`. It may return early.
    fn enter(&mut self, answers: usize) -> io::Result<()> {
        let Err(cause) = self.ring.submit_and_wait(answers) else { return Ok(()) };
        match cause.raw_os_error() {
            Some(libc::EINTR) => {}
            Some(libc::EAGAIN | libc::EBUSY) => std::thread::sleep(RETRY_PAUSE),
            _ => return Err(cause),
        }
        Ok(())
    }

    /// Stops after one that needed a copy, so that its buffer goes back to the device before the next copy.
    fn take_answers(&mut self) -> io::Result<()> {
        if self.ring.completion().is_empty() || !self.ring.submission().is_empty() {
            self.enter(1)?;
        }
        loop {
            let Some(answer) = self.ring.completion().next() else { return Ok(()) };
            self.unanswered -= 1;
            let (slot, code) = (answer.user_data() as usize, answer.result());
            let moved = usize::try_from(code).map_err(|_| io::Error::from_raw_os_error(-code));
            if !self.slots[slot].as_mut().expect("the slot is in use").complete(moved)? {
                self.queue(slot);
                continue;
            }
            self.vacant.push(slot);
            if let Some(bounce) = self.slots[slot].take().and_then(Operation::end) {
                self.bounces.push(bounce);
                return Ok(());
            }
        }
    }
}

impl Drop for Flight<'_, '_> {
    fn drop(&mut self) {
        loop {
            self.unanswered -= self.ring.completion().count();
            if self.unanswered == self.ring.submission().len() {
                return;
            }
            if self.enter(1).is_err() {
                // Answers arrive without the call too.
                std::thread::sleep(RETRY_PAUSE);
            }
        }
    }
}
