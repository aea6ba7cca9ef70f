use std::sync::{Arc, Mutex};

use headrace_protocol::Result;
use tokio::sync::OnceCell;

/// Opened on first use, and again after it has failed. Calls that find it closed share one attempt, and its failure.
pub struct Reopening<T>(Mutex<Arc<OnceCell<Result<T>>>>);

impl<T> Default for Reopening<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Reopening<T> {
    pub async fn get(&self, has_failed: fn(&T) -> bool, open: impl AsyncFnOnce() -> Result<T>) -> Result<T> {
        let attempt = {
            let mut slot = self.0.lock().unwrap();
            match slot.get() {
                Some(Ok(opened)) if !has_failed(opened) => return Ok(opened.clone()),
                Some(_) => *slot = Arc::default(),
                None => {}
            }
            Arc::clone(&slot)
        };
        // Boxed, or each call's future would have room for a handshake, and be copied with that.
        attempt.get_or_init(|| Box::pin(open())).await.clone()
    }

    pub fn current(&self) -> Option<T> {
        self.0.lock().unwrap().get()?.clone().ok()
    }

    /// The next call starts afresh.
    pub fn take(&self) -> Option<T> {
        std::mem::take(&mut *self.0.lock().unwrap()).get()?.clone().ok()
    }
}
