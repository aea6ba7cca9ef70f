//! Keeps the sources of asynchronous copies alive until the device has read them.
//!
//! A copy to a device returns before it has run, so a source that was reused at once would be overwritten in transit.
//! Waiting for each copy would lose all overlap. So sources are released in batches, at the cost of one fence each.

use std::collections::VecDeque;

/// A mark in a device's stream, which fires once all that was queued before it is done.
pub trait Fence: Sized {
    type Stream;
    type Error;

    fn record(stream: &Self::Stream) -> Result<Self, Self::Error>;

    /// Does not block.
    fn has_fired(&self) -> Result<bool, Self::Error>;

    fn wait(&self) -> Result<(), Self::Error>;

    /// Whether the error says only that the caller gave up, so that the fence can be asked again.
    fn is_interruption(_error: &Self::Error) -> bool {
        false
    }
}

/// Reaching a limit exactly counts. `u64::MAX` is as good as none.
#[derive(Clone, Copy, Debug)]
pub struct ReleaseLimits {
    /// A batch is fenced once it has this many buffers. Fewer cost more fences, and free memory sooner.
    pub flush_buffers: u64,
    /// Or once it has this many bytes.
    pub flush_bytes: u64,
    /// A push waits for the device until the queue holds no more than this.
    pub held_bytes_max: u64,
}

impl Default for ReleaseLimits {
    fn default() -> Self {
        Self { flush_buffers: 64, flush_bytes: 64 << 20, held_bytes_max: 256 << 20 }
    }
}

/// A count of buffers and of their bytes. Both saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub buffers: u64,
    pub bytes: u64,
}

impl Tally {
    fn plus(self, other: Self) -> Self {
        Self { buffers: self.buffers.saturating_add(other.buffers), bytes: self.bytes.saturating_add(other.bytes) }
    }
}

struct Batch<B> {
    buffers: Vec<B>,
    tally: Tally,
}

impl<B> Default for Batch<B> {
    fn default() -> Self {
        Self { buffers: Vec::new(), tally: Tally::default() }
    }
}

/// The buffers that one stream may still read. To release a buffer is to drop it.
///
/// A buffer whose fence has failed is never dropped, since nobody can tell when the device is done with it.
pub struct ReleaseQueue<B, F: Fence> {
    stream: F::Stream,
    limits: ReleaseLimits,
    open: Batch<B>,
    /// Oldest first, which is the order in which they fire.
    fenced: VecDeque<(F, Batch<B>)>,
    /// Wide enough to be exact, since a saturated sum could not be counted down again.
    fenced_bytes: u128,
    set_aside: Tally,
}

impl<B, F: Fence> ReleaseQueue<B, F> {
    pub fn new(stream: F::Stream, limits: ReleaseLimits) -> Self {
        let (open, fenced, set_aside) = Default::default();
        Self { stream, limits, open, fenced, fenced_bytes: 0, set_aside }
    }

    /// Takes a buffer whose copy has been queued on the stream, even if it then returns an error.
    pub fn push(&mut self, buffer: B, bytes: u64) -> Result<(), F::Error> {
        self.open.buffers.push(buffer);
        self.open.tally = self.open.tally.plus(Tally { buffers: 1, bytes });
        if self.open.tally.buffers >= self.limits.flush_buffers || self.open.tally.bytes >= self.limits.flush_bytes {
            self.flush()?;
        }
        self.release_finished()?;
        while self.held_bytes() > self.limits.held_bytes_max {
            self.release_oldest()?;
        }
        Ok(())
    }

    /// Fences the open batch, unless it is empty. If that fails it stays open, and a later fence covers it.
    pub fn flush(&mut self) -> Result<(), F::Error> {
        if !self.open.buffers.is_empty() {
            let fence = F::record(&self.stream)?;
            self.fenced_bytes += u128::from(self.open.tally.bytes);
            self.fenced.push_back((fence, std::mem::take(&mut self.open)));
        }
        Ok(())
    }

    /// Releases the batches whose fences have fired. It does not block.
    pub fn release_finished(&mut self) -> Result<(), F::Error> {
        while let Some((fence, _)) = self.fenced.front() {
            match fence.has_fired() {
                Ok(false) => break,
                outcome => self.settle_oldest(outcome.map(drop))?,
            }
        }
        Ok(())
    }

    /// Waits for the oldest batch and releases it. `false` if the queue is empty.
    pub fn release_oldest(&mut self) -> Result<bool, F::Error> {
        if self.fenced.is_empty() {
            self.flush()?;
        }
        let Some((fence, _)) = self.fenced.front() else { return Ok(false) };
        self.settle_oldest(fence.wait()).map(|()| true)
    }

    /// Waits for every batch. It goes on past a fence that has failed, and returns the first such error.
    pub fn drain(&mut self) -> Result<(), F::Error> {
        let mut outcome = self.flush();
        while !self.fenced.is_empty() && !outcome.as_ref().is_err_and(F::is_interruption) {
            match self.release_oldest() {
                Err(error) if outcome.is_ok() || F::is_interruption(&error) => outcome = Err(error),
                _ => {}
            }
        }
        outcome
    }

    /// Not counting what has been set aside.
    pub fn held_bytes(&self) -> u64 {
        (self.fenced_bytes + u128::from(self.open.tally.bytes)).try_into().unwrap_or(u64::MAX)
    }

    /// The buffers whose fences have failed.
    pub fn set_aside(&self) -> Tally {
        self.set_aside
    }

    fn settle_oldest(&mut self, outcome: Result<(), F::Error>) -> Result<(), F::Error> {
        if !outcome.as_ref().is_err_and(F::is_interruption)
            && let Some((_, batch)) = self.fenced.pop_front()
        {
            self.fenced_bytes -= u128::from(batch.tally.bytes);
            if outcome.is_err() {
                self.set_aside = self.set_aside.plus(batch.tally);
                std::mem::forget(batch);
            }
        }
        outcome
    }
}

impl<B, F: Fence> Drop for ReleaseQueue<B, F> {
    fn drop(&mut self) {
        _ = self.drain();
        // What is left could not be waited for.
        let left = self.fenced.drain(..).map(|(_, batch)| batch).chain([std::mem::take(&mut self.open)]);
        left.flat_map(|batch| batch.buffers).for_each(std::mem::forget);
    }
}
