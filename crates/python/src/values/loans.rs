//! Python's memory, lent to a call that copies from or to it without the GIL.
//!
//! The lenders are let go of only under the GIL. PyO3 would otherwise queue them behind a lock, which a fork could
//! leave locked for ever.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use headrace_memory::fork::PerProcess;
use headrace_memory::{Filling, Piece};
use headrace_protocol::{Result, ensure};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

use super::memory::Memory;
use super::tensors::UsualTensor;

static RETURNED: PerProcess<Mutex<Vec<Lender>>> = PerProcess::new();

/// Lets go of the objects whose loans have ended.
pub fn release_returned(_attached: Python<'_>) {
    // Dropped after the lock is, since a destructor can run any Python code.
    let lenders = std::mem::take(&mut *RETURNED.get().lock().unwrap());
    drop(lenders);
}

#[expect(dead_code, reason = "they are held to keep the bytes alive")]
enum Lender {
    Object(Py<PyAny>),
    Buffer(PyUntypedBuffer),
}

#[derive(Default)]
pub struct Loans {
    /// Addresses and lengths.
    spans: Vec<(usize, usize)>,
    lenders: Vec<Lender>,
}

impl Loans {
    /// Borrows any contiguous buffer, and returns its length.
    pub fn borrow(&mut self, source: Bound<'_, PyAny>) -> PyResult<u64> {
        let span = if let Ok(memory) = source.cast_exact::<Memory>() {
            memory.get().span()
        } else if let Ok(bytes) = source.cast_exact::<PyBytes>() {
            span_of(bytes.as_bytes())
        } else {
            let buffer = PyUntypedBuffer::get(&source)?;
            if !buffer.is_c_contiguous() {
                return Err(PyBufferError::new_err("the buffer is not contiguous"));
            }
            return Ok(self.add((buffer.buf_ptr().expose_provenance(), buffer.len_bytes()), Lender::Buffer(buffer)));
        };
        Ok(self.add(span, Lender::Object(source.unbind())))
    }

    /// Borrows a string's UTF-8, and returns its length. `None` if it has a lone surrogate.
    pub fn borrow_text(&mut self, text: &Bound<'_, PyString>) -> Option<u64> {
        let span = span_of(text.to_str().ok()?.as_bytes());
        Some(self.add(span, Lender::Object(text.clone().into_any().unbind())))
    }

    /// Returns its length.
    pub fn borrow_tensor(&mut self, tensor: &UsualTensor<'_>) -> u64 {
        self.add(tensor.span, Lender::Object(tensor.storage.clone().unbind()))
    }

    pub fn count(&self) -> usize {
        self.spans.len()
    }

    /// The addresses and lengths of all but the first `count`.
    pub fn spans_since(&self, count: usize) -> &[(usize, usize)] {
        &self.spans[count..]
    }

    pub fn give_back_since(&mut self, count: usize) {
        self.spans.truncate(count);
        self.lenders.truncate(count);
    }

    pub fn into_parts(mut self) -> (Vec<Bytes>, Outstanding) {
        let lenders = Arc::new(Lenders(std::mem::take(&mut self.lenders)));
        let loan = |&(address, length)| Bytes::from_owner(Loan { address, length, _lenders: Arc::clone(&lenders) });
        (self.spans.iter().map(loan).collect(), Outstanding(Arc::downgrade(&lenders)))
    }

    fn add(&mut self, (address, length): (usize, usize), lender: Lender) -> u64 {
        if length > 0 {
            self.spans.push((address, length));
            self.lenders.push(lender);
        }
        length as u64
    }
}

/// For a read to fill. Python must leave the bytes alone until the call has ended or been cancelled.
pub fn lend_for_writing(memory: Bound<'_, Memory>) -> (Filling, Outstanding) {
    let (mut fillings, outstanding) = lend_apart(vec![memory]);
    (fillings.remove(0), outstanding)
}

/// As [`lend_for_writing`], for several memories, each with a label. They must not overlap.
pub fn lend_all_for_writing<T>(targets: Vec<(T, Bound<'_, Memory>)>) -> Result<(Vec<(T, Piece)>, Outstanding)> {
    let (labels, memories): (Vec<_>, Vec<_>) = targets.into_iter().filter(|it| it.1.get().span().1 > 0).unzip();
    let mut spans = Vec::from_iter(memories.iter().map(|memory| memory.get().span()));
    let lengths = Vec::from_iter(spans.iter().map(|&(_, length)| length));
    spans.sort_unstable();
    ensure!(spans.is_sorted_by(|a, b| a.0 + a.1 <= b.0), InvalidInput, "the targets overlap");
    let (fillings, outstanding) = lend_apart(memories);
    let pieces = fillings.into_iter().zip(lengths).map(|(mut filling, length)| filling.piece(0..length));
    Ok((labels.into_iter().zip(pieces).collect(), outstanding))
}

/// The memories must not overlap.
fn lend_apart(memories: Vec<Bound<'_, Memory>>) -> (Vec<Filling>, Outstanding) {
    let spans = Vec::from_iter(memories.iter().map(|memory| memory.get().span()));
    let lenders = Arc::new(Lenders(memories.into_iter().map(|it| Lender::Object(it.into_any().unbind())).collect()));
    let fillings = spans.into_iter().map(|(address, length)| {
        let start = NonNull::new(std::ptr::with_exposed_provenance_mut(address)).expect("a memory is never null");
        // SAFETY: the lender keeps the bytes valid and writable. They are only written, so what they held is of no
        // account. The staging pool hands a buffer to one read at a time, and to the device only after that has ended.
        // As with torch's own kernels, a caller must not use a tensor while it is being loaded.
        unsafe { Filling::lent(start, length, Box::new(Arc::clone(&lenders))) }
    });
    (fillings.collect(), Outstanding(Arc::downgrade(&lenders)))
}

fn span_of(bytes: &[u8]) -> (usize, usize) {
    (bytes.as_ptr().expose_provenance(), bytes.len())
}

/// Tells whether a call can still touch the memory that it borrowed.
#[derive(Default)]
pub struct Outstanding(Weak<Lenders>);

impl Outstanding {
    /// For a call that has ended or been dropped: waits for the step of its copy that may still be running. The caller
    /// is then free even to shrink a tensor's storage.
    pub fn recall(&self, py: Python<'_>) {
        while self.0.strong_count() > 0 {
            py.detach(|| std::thread::sleep(Duration::from_micros(100)));
        }
        release_returned(py);
    }
}

struct Lenders(Vec<Lender>);

impl Drop for Lenders {
    fn drop(&mut self) {
        RETURNED.get().lock().unwrap().append(&mut self.0);
    }
}

struct Loan {
    address: usize,
    length: usize,
    _lenders: Arc<Lenders>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the lender keeps the bytes alive, and no put returns to its caller while a loan is out. As with
        // torch's own kernels, nothing stops another thread from writing to a tensor meanwhile, which tears the value,
        // or from freeing its storage, which the caller must not do.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address), self.length) }
    }
}
