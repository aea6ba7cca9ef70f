use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use headrace::{Client, Options};
use headrace_memory::fork::Uninherited;
use headrace_protocol::{Result, error};

use super::exposition::Page;
use super::http::Listener;
use super::{native, transfer_queue};
use crate::snapshot::Snapshot;

/// Serves a deployment's metrics at `/metrics`, on threads of its own. It stops when dropped, but not in a forked child.
pub struct Exporter {
    address: SocketAddr,
    running: Uninherited<Running>,
}

struct Running {
    listener: Arc<Listener>,
    client: Client,
}

/// With the time at which its making began.
type LastPage = (Instant, Result<Arc<str>>);

impl Exporter {
    /// Returns once it can be scraped. `listen` is `host:port`, where port 0 picks a free one.
    pub fn start(controller: &str, token: Option<&str>, listen: &str) -> Result<Self> {
        let (listener, address) = bind(listen)?;
        let options = token.into_iter().fold(Options::default(), Options::token);
        let running =
            Running { listener: Arc::new(listener), client: Client::connect_with(controller, options).wait()? };
        let (listener, client, last) = (Arc::clone(&running.listener), running.client.clone(), Mutex::default());
        let serve = move || listener.serve(move || scrape(&client, &last));
        thread::Builder::new().name("headrace-metrics".into()).spawn(serve)?;
        Ok(Self { address, running: Uninherited::new(running) })
    }

    /// The address that was bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Frees the port, and fails the scrapes that are under way.
    pub fn stop(&self) {
        self.running.get().into_iter().for_each(Running::stop);
    }
}

impl Running {
    fn stop(&self) {
        self.listener.close();
        self.client.close();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}

fn bind(listen: &str) -> Result<(Listener, SocketAddr)> {
    let failure = |cause: io::Error| match cause.kind() {
        io::ErrorKind::InvalidInput => {
            error!(InvalidInput, "{listen:?} is not an address for metrics; write it as host:port")
        }
        _ => error!(Unavailable, "cannot serve metrics on {listen:?}: {cause}"),
    };
    let candidates = listen.to_socket_addrs().map_err(failure)?;
    let nowhere = Err(io::Error::other("the name has no address"));
    candidates.fold(nowhere, |bound, candidate| bound.or_else(|_| Listener::bind(candidate))).map_err(failure)
}

/// Scrapes that come while a page is being made share the next one, so the controller gets one question at a time.
fn scrape(client: &Client, last: &Mutex<Option<LastPage>>) -> Result<Arc<str>> {
    let arrived = Instant::now();
    let mut last = last.lock().unwrap();
    last.take_if(|(begun, _)| *begun < arrived);
    last.get_or_insert_with(|| (Instant::now(), Snapshot::take(client).map(|it| render(&it)))).1.clone()
}

fn render(snapshot: &Snapshot) -> Arc<str> {
    let mut page = Page::default();
    transfer_queue::write(&mut page, snapshot);
    native::write(&mut page, snapshot);
    page.0.into()
}
