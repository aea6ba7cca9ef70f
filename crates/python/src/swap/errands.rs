//! A thread for the calls on paths that a caller has to wait for. One that hangs then takes only this thread.

use std::io;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

type Errand = Box<dyn FnOnce() + Send>;

/// Its thread ends after this is dropped and the last errand is done.
pub struct Errands(mpsc::Sender<Errand>);

impl Errands {
    pub fn start() -> io::Result<Self> {
        let (errands, queued) = mpsc::channel::<Errand>();
        let thread = std::thread::Builder::new().name("headrace-open".into());
        thread.spawn(move || queued.into_iter().for_each(|errand| errand()))?;
        Ok(Self(errands))
    }

    /// Returns a function that waits up to a given time for the result.
    pub fn send<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        errand: F,
    ) -> impl Fn(Duration) -> Option<T> + Sync + use<T, F> {
        let (sender, result) = mpsc::channel();
        self.0.send(Box::new(move || _ = sender.send(errand()))).expect("the thread lives as long as the sender");
        let result = Mutex::new(result);
        move |time| result.lock().unwrap().recv_timeout(time).ok()
    }
}
