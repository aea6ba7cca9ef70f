//! A forked child has its parent's memory and descriptors, but none of its threads.
//!
//! So the child must not wait on what those threads held, nor keep the parent's connections open: that would hide the
//! parent's death from its peers.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::mm::{Advice, madvise};

use crate::mapping::pages_of;

static GENERATION: AtomicU64 = AtomicU64::new(0);
static FORKS_BEGUN: AtomicU64 = AtomicU64::new(0);
static FORKS_ENDED: AtomicU64 = AtomicU64::new(0);
static PRIVATE_FDS: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());
/// Each address with its length.
static COPIED_ON_FORK: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

type Locks = (MutexGuard<'static, BTreeSet<RawFd>>, MutexGuard<'static, BTreeMap<usize, usize>>);

thread_local! {
    static HELD_ACROSS_FORK: RefCell<Option<Locks>> = const { RefCell::new(None) };
}

fn private_fds() -> MutexGuard<'static, BTreeSet<RawFd>> {
    PRIVATE_FDS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn copied_on_fork() -> MutexGuard<'static, BTreeMap<usize, usize>> {
    COPIED_ON_FORK.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    FORKS_BEGUN.fetch_add(1, Ordering::SeqCst);
    let spans = copied_on_fork();
    spans.iter().for_each(|(&start, &length)| CopiedOnFork::copy(pages_of(start, length)));
    HELD_ACROSS_FORK.set(Some((private_fds(), spans)));
}

extern "C" fn in_parent() {
    FORKS_ENDED.fetch_add(1, Ordering::SeqCst);
    HELD_ACROSS_FORK.take();
}

extern "C" fn in_child() {
    FORKS_ENDED.store(FORKS_BEGUN.load(Ordering::SeqCst), Ordering::SeqCst);
    GENERATION.fetch_add(1, Ordering::Relaxed);
    let Some((mut fds, mut spans)) = HELD_ACROSS_FORK.take() else { return };
    spans.clear();
    for fd in std::mem::take(&mut *fds) {
        // SAFETY: the descriptor is open, and its `PrivateFd` will not close it again in this generation.
        unsafe { libc::close(fd) };
    }
}

/// For a fork handler's registration. Not a `Once`: a child that inherited one in mid-call would wait for ever.
pub(crate) struct FirstTime(AtomicBool);

impl FirstTime {
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub fn is_now(&self) -> bool {
        !self.0.load(Ordering::Relaxed) && !self.0.swap(true, Ordering::Relaxed)
    }
}

/// Differs between a process and each of its forked descendants.
fn generation() -> u64 {
    static WATCHING: FirstTime = FirstTime::new();
    if WATCHING.is_now() {
        // SAFETY: the handlers live as long as the process, and take only a lock that is never held across a wait.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    }
    GENERATION.load(Ordering::Relaxed)
}

/// Whether this process was forked from one that had used Headrace.
pub fn is_child() -> bool {
    generation() > 0
}

/// Has `handler` called when the process exits normally. Forked children inherit it.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: it is a safe function, and the C library runs it before this library could be unloaded.
    unsafe { libc::atexit(handler) };
}

/// A point in time.
pub struct ForkMark(u64);

impl ForkMark {
    pub fn now() -> Self {
        generation();
        Self(FORKS_ENDED.load(Ordering::SeqCst))
    }

    /// Whether a fork was under way then, or has begun since.
    pub fn has_forked(&self) -> bool {
        FORKS_BEGUN.load(Ordering::SeqCst) != self.0
    }
}

/// Part of a file's private mapping. A fork first gives it pages of its own, so that the file no longer shows through.
pub(crate) struct CopiedOnFork(usize);

impl CopiedOnFork {
    /// # Safety
    /// The bytes must stay privately mapped until this is dropped, and be those of no other such part.
    pub unsafe fn new(start: *mut u8, length: usize) -> Self {
        generation();
        copied_on_fork().insert(start.expose_provenance(), length);
        Self(start.addr())
    }

    fn copy(pages: Range<usize>) {
        // SAFETY: a part's pages are mapped while it is listed, and neither advice changes what is in them.
        let advise =
            |advice| unsafe { madvise(std::ptr::with_exposed_provenance_mut(pages.start), pages.len(), advice) };
        // Without memory for that, a child had better crash on these bytes than find others in their place.
        _ = advise(Advice::LinuxPopulateWrite).or_else(|_| advise(Advice::LinuxDontFork));
    }
}

impl Drop for CopiedOnFork {
    fn drop(&mut self) {
        copied_on_fork().remove(&self.0);
    }
}

/// A value that only the process which made it can use or drop. A forked child leaks it.
pub struct Uninherited<T> {
    value: ManuallyDrop<T>,
    generation: u64,
}

impl<T> Uninherited<T> {
    pub fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), generation: generation() }
    }

    /// `None` in a forked child.
    pub fn get(&self) -> Option<&T> {
        (self.generation == generation()).then_some(&self.value)
    }

    /// `None` in a forked child.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        (self.generation == generation()).then_some(&mut self.value)
    }
}

impl<T> Drop for Uninherited<T> {
    fn drop(&mut self) {
        if self.get().is_some() {
            // SAFETY: the value is not used after this.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}

/// A value that each process makes for itself on first use. It takes no lock, so a fork can come at any time.
pub struct PerProcess<T> {
    current: AtomicPtr<Uninherited<T>>,
    _owns: PhantomData<T>,
}

impl<T: Send + Sync> PerProcess<T> {
    #[expect(clippy::new_without_default, reason = "statics need a const constructor")]
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), _owns: PhantomData }
    }

    /// Threads that race may each call `make`; one result is kept.
    pub fn get_or_try_make<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        let seen = self.current.load(Ordering::Acquire);
        // SAFETY: a stored pointer comes from a box that is freed only when `self` is dropped.
        if let Some(value) = unsafe { seen.as_ref() }.and_then(Uninherited::get) {
            return Ok(value);
        }
        let made = Box::into_raw(Box::new(Uninherited::new(make()?)));
        let exchanged = self.current.compare_exchange(seen, made, Ordering::AcqRel, Ordering::Acquire);
        if exchanged.is_err() {
            // SAFETY: `made` was never shared.
            drop(unsafe { Box::from_raw(made) });
        }
        let kept = exchanged.err().unwrap_or(made);
        // SAFETY: as above; and `kept` is not null, since only boxes are stored.
        Ok(&unsafe { &*kept }.value)
    }

    pub fn get(&self) -> &T
    where
        T: Default,
    {
        let Ok(value) = self.get_or_try_make(|| Ok::<_, std::convert::Infallible>(T::default()));
        value
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        if !current.is_null() {
            // SAFETY: it came from a box, and no borrow of `self` remains.
            drop(unsafe { Box::from_raw(current) });
        }
    }
}

/// A descriptor that a forked child closes at once.
pub struct PrivateFd(ManuallyDrop<Uninherited<OwnedFd>>);

impl PrivateFd {
    /// No fork can fall between `open` and the descriptor's registration, so `open` must not block.
    pub fn open(open: impl FnOnce() -> io::Result<OwnedFd>) -> io::Result<Self> {
        Self::open_all(|| Ok([open()?])).map(|[fd]| fd)
    }

    /// As [`open`](Self::open), for a call that gives several.
    pub fn open_all<const N: usize>(open: impl FnOnce() -> io::Result<[OwnedFd; N]>) -> io::Result<[Self; N]> {
        generation();
        let mut fds = private_fds();
        Ok(open()?.map(|fd| {
            fds.insert(fd.as_raw_fd());
            Self(ManuallyDrop::new(Uninherited::new(fd)))
        }))
    }
}

impl AsFd for PrivateFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get().expect("a forked child does not use its parent's descriptors").as_fd()
    }
}

impl AsRawFd for PrivateFd {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        if let Some(fd) = self.0.get() {
            let mut fds = private_fds();
            fds.remove(&fd.as_raw_fd());
            // SAFETY: it is not used after this. Closing under the lock leaves no moment for a child to inherit it.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        }
    }
}

/// Runs `action`, which must not block, while no thread can fork.
pub(crate) fn excluded<T>(action: impl FnOnce() -> T) -> T {
    generation();
    let _held = private_fds();
    action()
}
