//! Lets a call show its caller something to work on before it has ended.

use std::sync::{Arc, Mutex};

use headrace_protocol::Result;
use scopeguard::ScopeGuard;
use tokio::sync::oneshot;

use super::{Call, Driving, Engine, Task, pause, run_here};

pub enum Stage<P, T> {
    /// With the call for the result, whose failure voids the preview.
    Preview(P, Call<T>),
    Ended(T),
}

/// Shows one preview at most. The default shows none.
pub struct Previewer<P>(Option<Arc<Mutex<Option<oneshot::Sender<P>>>>>);

/// A preview is shown once all of these are dropped, and its call then has to wait.
#[derive(Clone)]
pub struct Curtain {
    _shows_on_drop: Arc<dyn Send + Sync>,
}

impl Curtain {
    /// For work that would otherwise go on without a wait.
    pub async fn lift(self) {
        drop(self);
        pause().await;
    }
}

impl<P> Default for Previewer<P> {
    fn default() -> Self {
        Self(None)
    }
}

impl<P> Clone for Previewer<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P: Send + Sync + 'static> Previewer<P> {
    /// `None` if nobody would see it.
    pub(crate) fn prepare(&self, preview: impl FnOnce() -> P) -> Option<Curtain> {
        let sender = self.0.as_ref()?.lock().unwrap().take()?;
        let show = move |preview| _ = sender.send(preview);
        Some(Curtain { _shows_on_drop: Arc::new(scopeguard::guard(preview(), show)) })
    }
}

/// The call that `make` gives, as far as its preview or else to its end.
pub fn until_preview<P: Send + 'static, T: Send + 'static>(
    make: impl FnOnce(Previewer<P>) -> Result<Call<T>>,
) -> Result<Call<Stage<P, T>>> {
    let (sender, preview) = oneshot::channel();
    let mut call = make(Previewer(Some(Arc::new(Some(sender).into()))))?;
    Ok(Call::new(async move {
        tokio::select! {
            biased;
            ended = run_here(&mut call) => ended.map(Stage::Ended),
            Ok(preview) = preview => Ok(Stage::Preview(preview, set_aside(call)?)),
        }
    }))
}

/// As a task, it keeps its peers alive however long its caller takes. The background thread is not woken for it, since
/// that would go on driving the runtime, and cost the calls that follow two thread switches each.
fn set_aside<T: Send + 'static>(mut call: Call<T>) -> Result<Call<T>> {
    let task = Task(Engine::get()?.0.runtime.spawn(async move { run_here(&mut call).await }));
    let mut task = scopeguard::guard(task, |cancelled| {
        drop(cancelled);
        // What it holds is let go of only when the runtime next runs.
        _ = Driving::begin();
    });
    Ok(Call::new(async move {
        let ended = (&mut *task).await;
        ScopeGuard::into_inner(task);
        ended
    }))
}
