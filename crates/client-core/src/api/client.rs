use std::path::PathBuf;
use std::time::Duration;

use headrace_net::{Dialer, Token};
use headrace_protocol::Result;
use headrace_protocol::messages::Summarize;

use super::Partition;
use crate::calls::{EncodedPartition, WireClient};
use crate::runtime::Call;
use crate::trace::Recorder;

/// How to connect.
#[derive(Clone, Default)]
pub struct Options {
    token: Option<String>,
    tcp_only: bool,
    wait: Duration,
    is_unrecorded: bool,
}

impl Options {
    /// The secret for TCP connections. The default is `HEADRACE_TOKEN`, or else the user's token file.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Uses TCP even where shared memory would work, as `HEADRACE_TRANSPORT=tcp` does.
    pub fn tcp_only(self, tcp_only: bool) -> Self {
        Self { tcp_only, ..self }
    }

    /// Keeps trying for this long, for a server that has yet to start.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }
}

/// Ignores `HEADRACE_TRACE`, so that a replay does not add to the trace that it plays.
pub fn connect_unrecorded(address: &str, options: Options) -> Call<Client> {
    Client::connect_with(address, Options { is_unrecorded: true, ..options })
}

/// Gives a client that connects with its first call.
pub fn connect_later(address: &str, options: &Options) -> Result<Client> {
    let dialer = Dialer::new(options.token.as_deref().map(Token::new).transpose()?, options.tcp_only)?;
    let recorder = Recorder::from_environment().filter(|_| !options.is_unrecorded);
    Ok(Client(WireClient::new(address.into(), dialer, recorder)))
}

/// A connection to a deployment. Clones share it, and any thread can use it.
///
/// If the connection breaks, the calls in flight fail and the next call connects again. So does the first call in a
/// forked child. If the controller has restarted meanwhile, calls fail until some client loads a checkpoint.
///
/// If the servers have a data folder, a restart is only a pause: calls wait for it, for up to their own timeout or else
/// 120 seconds, and are applied once.
#[derive(Clone)]
pub struct Client(WireClient);

impl WireClient {
    pub fn of(client: &Client) -> &Self {
        &client.0
    }
}

impl Client {
    /// Connects to the controller at `host:port`.
    pub fn connect(address: &str) -> Call<Self> {
        Self::connect_with(address, Options::default())
    }

    /// As [`connect`](Self::connect), with options.
    pub fn connect_with(address: &str, options: Options) -> Call<Self> {
        let address = address.to_owned();
        Call::new(async move {
            let client = connect_later(&address, &options)?;
            client.0.connect(options.wait).await.map(|()| client)
        })
    }

    /// A handle on a partition, which comes into being with its first row.
    pub fn partition(&self, name: &str) -> Partition {
        Partition(EncodedPartition { client: self.0.clone(), name: name.to_owned() })
    }

    /// The names of the partitions, oldest first.
    pub fn partitions(&self) -> Call<Vec<String>> {
        self.0.ask(Summarize {}).map(|summary| Ok(summary.partitions.into_iter().map(|it| it.name).collect()))
    }

    /// Writes all partitions, as they are at one moment, to one file. Writers and consumers may go on meanwhile.
    ///
    /// The file appears whole or not at all. Rows that are taken but not acknowledged are saved as not yet taken.
    pub fn save_checkpoint(&self, path: impl Into<PathBuf>) -> Call<()> {
        self.0.save_checkpoint(path.into(), true, Vec::new())
    }

    /// Replaces all partitions with those of a checkpoint. If that fails, nothing has changed.
    pub fn load_checkpoint(&self, path: impl Into<PathBuf>) -> Call<()> {
        self.0.load_checkpoint(path.into())
    }

    /// Fails the calls in flight and all later ones, on every clone. Unacknowledged batches are offered again.
    pub fn close(&self) {
        self.0.close();
    }
}
