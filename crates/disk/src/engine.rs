use std::{io, thread};

use headrace_memory::fork::Uninherited;
use io_uring::IoUring;

use crate::operation::Operation;
use crate::plan::{Memory, Plan, Span, check_range};
use crate::writing::Write;
use crate::{AlignedBuffer, Fallbacks, File, Settings, fallbacks, ring, writing};

/// The bounce buffers of one ring, together.
const RING_BOUNCE_BYTES: usize = 16 << 20;
/// One huge page, which holds any bounced block.
const THREAD_BOUNCE_BYTES: usize = 2 << 20;
/// Without io_uring, each request in flight takes a thread. A ring gives way to at most this many.
const THREADS_PER_RING_MAX: usize = 8;

pub struct Read<'a> {
    pub file: &'a File,
    pub offset: u64,
    pub target: &'a mut [u8],
}

/// Runs batches of transfers of any length, offset and alignment.
///
/// The caller's thread does the work, with helpers that last for one batch. So an idle engine has no threads, and a
/// forked child can use it. Bounce buffers are made when first needed, and take at most 16 MiB for each of `threads`.
pub struct Engine {
    settings: Settings,
    uring_refusal: Option<String>,
    workers: Vec<Worker>,
}

impl Engine {
    pub fn new(settings: Settings) -> io::Result<Self> {
        Self::with_fallbacks(settings, Fallbacks::from_environment()?)
    }

    /// Like [`new`](Self::new), whatever the environment says.
    pub fn with_fallbacks(settings: Settings, fallbacks: Fallbacks) -> io::Result<Self> {
        settings.check()?;
        let rings = if fallbacks.threads {
            Err(fallbacks::forced())
        } else {
            let rings: io::Result<Vec<_>> = (0..settings.threads).map(|_| ring::open(settings.queue_depth)).collect();
            rings.map_err(|cause| format!("the system refuses it: {cause}"))
        };
        let (workers, uring_refusal) = match rings {
            Ok(rings) => (rings.into_iter().map(Worker::with_ring).collect(), None),
            Err(refusal) => {
                fallbacks::report_threads(&refusal);
                let count = settings.threads * settings.queue_depth.min(THREADS_PER_RING_MAX);
                ((0..count).map(|_| Worker::default()).collect(), Some(refusal))
            }
        };
        Ok(Self { settings, uring_refusal, workers })
    }

    /// Why this engine uses threads in place of io_uring, if it does.
    pub fn uring_refusal(&self) -> Option<&str> {
        self.uring_refusal.as_deref()
    }

    /// Fills every target. A read past the end of its file is `UnexpectedEof`. After an error the targets hold anything.
    pub fn read(&mut self, reads: &mut [Read<'_>]) -> io::Result<()> {
        let mut plan = Plan::new(self.settings.block_bytes);
        for Read { file, offset, target } in reads {
            file.progress.step()?;
            check_range(*offset, target.len())?;
            plan.add_read(Span { file, offset: *offset, memory: Memory::Target(target) });
        }
        self.run(plan)
    }

    /// Writes every source, in no order, and changes no other byte. A file grows to the end of its last write and never
    /// shrinks. After an error the ranges hold anything. Nothing is synced, so a power cut can still lose the bytes.
    pub fn write(&mut self, writes: &[Write<'_>]) -> io::Result<()> {
        let mut plan = Plan::new(self.settings.block_bytes);
        let mut fragments = Vec::new();
        for &Write { file, offset, source } in writes {
            file.progress.step()?;
            check_range(offset, source.len())?;
            let [head, middle, tail] = Span { file, offset, memory: Memory::Source(source) }.split_at_alignment();
            plan.add(middle);
            fragments.extend([head, tail]);
        }
        writing::extend_files(writes)?;
        // That may have taken long.
        writes.iter().try_for_each(|write| write.file.progress.step())?;
        self.run(plan)?;
        // Afterwards, since a cached page can be larger than the alignment and so overlap a direct write.
        writing::write_fragments(fragments)?;
        writing::write_back_buffered(writes)
    }

    fn run<'a>(&'a mut self, plan: Plan<'a>) -> io::Result<()> {
        let (settings, plan) = (&self.settings, &plan);
        let mut workers = self.workers.iter_mut().take(plan.block_count);
        let Some(own) = workers.next() else { return Ok(()) };
        let work = |worker: &'a mut Worker| worker.run(plan, settings).inspect_err(|_| plan.abandon());
        thread::scope(|scope| {
            // If no more threads can be had, the others take the blocks.
            let helpers = Vec::from_iter(workers.map_while(|worker| {
                thread::Builder::new().name("headrace-disk".into()).spawn_scoped(scope, move || work(worker)).ok()
            }));
            let outcome = work(own);
            let join = |helper: thread::ScopedJoinHandle<'_, _>| helper.join().expect("a disk thread does not panic");
            helpers.into_iter().map(join).fold(outcome, Result::and)
        })
    }
}

/// What one thread works with.
#[derive(Default)]
struct Worker {
    ring: Option<Uninherited<IoUring>>,
    bounce: Option<AlignedBuffer>,
}

impl Worker {
    fn with_ring(ring: IoUring) -> Self {
        Self { ring: Some(Uninherited::new(ring)), bounce: None }
    }

    fn run<'a>(&'a mut self, plan: &Plan<'a>, settings: &Settings) -> io::Result<()> {
        if plan.bounce_bytes > 0 && self.bounce.is_none() {
            let bytes = if self.ring.is_some() { RING_BOUNCE_BYTES } else { THREAD_BOUNCE_BYTES };
            self.bounce.insert(AlignedBuffer::new(bytes)?).wipe_on_fork();
        }
        let bounce = self.bounce.as_deref_mut().unwrap_or_default();
        let Some(ring) = &mut self.ring else { return run_blocking(plan, bounce) };
        // The ring may be a parent's, or hold requests of a batch that failed.
        if !ring.get_mut().is_some_and(|ring| ring.submission().is_empty()) {
            *ring = Uninherited::new(ring::open(settings.queue_depth)?);
        }
        let bounces = match plan.bounce_bytes {
            0 => Vec::new(),
            bytes => bounce.chunks_exact_mut(bytes).take(settings.queue_depth).collect(),
        };
        ring::run(ring.get_mut().expect("this process opened it"), plan, bounces, settings)
    }
}

fn run_blocking(plan: &Plan<'_>, bounce: &mut [u8]) -> io::Result<()> {
    while let Some(block) = plan.next_block() {
        let bounce = block.needs_bounce().then_some(&mut *bounce);
        let mut operation = Operation::start(block, bounce);
        loop {
            let answer = match operation.request() {
                (file, offset, Memory::Target(target)) => rustix::io::pread(file, target, offset),
                (file, offset, Memory::Source(source)) => rustix::io::pwrite(file, source, offset),
            };
            if operation.complete(answer.map_err(Into::into))? {
                break;
            }
        }
    }
    Ok(())
}
