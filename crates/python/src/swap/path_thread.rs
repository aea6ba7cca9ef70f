//! A thread for the calls on paths that a caller has to wait for. One that hangs then takes only this thread.

use std::io;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

type PathCall = Box<dyn FnOnce() + Send>;

/// Its thread ends after this is dropped and the last call is done.
pub struct PathThread(mpsc::Sender<PathCall>);

impl PathThread {
    pub fn start() -> io::Result<Self> {
        let (calls, queued) = mpsc::channel::<PathCall>();
        let thread = std::thread::Builder::new().name("headrace-open".into());
        thread.spawn(move || queued.into_iter().for_each(|call| call()))?;
        Ok(Self(calls))
    }

    /// Returns a function that waits up to a given time for the result.
    pub fn send<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        call: F,
    ) -> impl Fn(Duration) -> Option<T> + Sync + use<T, F> {
        let (sender, result) = mpsc::channel();
        self.0.send(Box::new(move || _ = sender.send(call()))).expect("the thread lives as long as the sender");
        let result = Mutex::new(result);
        move |time| result.lock().unwrap().recv_timeout(time).ok()
    }
}
