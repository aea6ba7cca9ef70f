//! Copies one stream of bytes to another, each scattered over its own spans, on several threads if it is large.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{streaming, threads};

/// Another thread may have to wait for the end of a move.
pub const MOVE_BYTES_MAX: usize = 128 << 10;
/// Small enough that a thread on a busy core does not hold the others up.
const RUN_BYTES: usize = 2 << 20;
/// This much would have left the caches by the time that it is read.
const UNCACHED_BYTES_MIN: usize = 16 << 20;

#[derive(Clone, Copy)]
pub struct Span {
    pub start: *mut u8,
    pub length: usize,
}

pub struct Move {
    pub from: *const u8,
    pub to: *mut u8,
    pub length: usize,
}

// SAFETY: a move is only addresses; `run` states what must hold to follow them.
unsafe impl Sync for Move {}
// SAFETY: as for `Sync`.
unsafe impl Send for Move {}

pub struct Plan {
    moves: Vec<Move>,
    pub length: usize,
}

impl Plan {
    pub fn of(moves: Vec<Move>) -> Self {
        Self { length: moves.iter().map(|step| step.length).sum(), moves }
    }
}

type Copier = unsafe fn(*const u8, *mut u8, usize);

/// Shares out the moves of one copy in runs, so that each thread works through neighbouring memory.
pub struct Claims {
    run_length: usize,
    next: AtomicUsize,
    copy: Copier,
}

impl Claims {
    pub fn new(Plan { moves, length }: &Plan, run_bytes: usize, copy: Copier) -> Self {
        Self { run_length: (moves.len() / (length / run_bytes).max(1)).max(1), next: 0.into(), copy }
    }

    /// Carries out runs until all are claimed, or `prepare` says to stop.
    ///
    /// # Safety
    /// As for [`run`].
    pub unsafe fn work(&self, Plan { moves, .. }: &Plan, prepare: impl Fn(&Move) -> bool) {
        while let Some(claimed) = moves.chunks(self.run_length).nth(self.next.fetch_add(1, Ordering::Relaxed)) {
            for step in claimed {
                if !prepare(step) {
                    return;
                }
                // SAFETY: the caller's promise.
                unsafe { (self.copy)(step.from, step.to, step.length) };
            }
        }
    }
}

/// Pairs up two streams, or returns `None` if their lengths differ.
pub fn plan(from: impl Iterator<Item = Span>, to: impl Iterator<Item = Span>) -> Option<Plan> {
    let mut targets = to.filter(|span| span.length > 0);
    let mut target = Span { start: std::ptr::null_mut(), length: 0 };
    let mut moves = Vec::new();
    for mut source in from {
        while source.length > 0 {
            if target.length == 0 {
                target = targets.next()?;
            }
            let length = source.length.min(target.length).min(MOVE_BYTES_MAX);
            moves.push(Move { from: source.start, to: target.start, length });
            for span in [&mut source, &mut target] {
                *span = Span { start: span.start.wrapping_add(length), length: span.length - length };
            }
        }
    }
    (target.length == 0 && targets.next().is_none()).then(|| Plan::of(moves))
}

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
pub unsafe fn copy_in_parallel(from: *const u8, to: *mut u8, length: usize) {
    let whole = |start| std::iter::once(Span { start, length });
    let plan = plan(whole(from.cast_mut()), whole(to)).expect("the lengths are equal");
    // SAFETY: the caller's promise.
    unsafe { run(&plan, 0, |_| true) }
}

/// Carries out the moves. `prepare` is called with each one first, on the thread that copies it, and
/// returns whether to go on. If they are part of a larger copy, `whole` is its length.
///
/// # Safety
/// Each move's source must be readable and its target writable, and no target may overlap a source.
pub unsafe fn run(plan: &Plan, whole: usize, prepare: impl Fn(&Move) -> bool + Sync) {
    let total = plan.length;
    let copy = if total.max(whole) < UNCACHED_BYTES_MIN { std::ptr::copy_nonoverlapping } else { streaming::copy };
    let claims = Claims::new(plan, RUN_BYTES, copy);
    // SAFETY: the caller's promise.
    threads::run(threads::count_for(total), || unsafe { claims.work(plan, &prepare) });
}
