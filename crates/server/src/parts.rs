//! Puts one run of a server together.

use std::future::pending;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use futures_util::future::OptionFuture;
use headrace_journal::Folder;
use headrace_net::{Encryption, Identity, Listener, Token, random, resolve};
use headrace_protocol::messages::Contact;
use headrace_protocol::{Error, Result, error};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::accept::Services;
use crate::controller::{Committer, Controller, recover};
use crate::controller_threads::ControllerThreads;
use crate::disk::Workers;
use crate::late_join::LateJoin;
use crate::link::{self, Joining, Link};
use crate::peers::Peers;
use crate::platform::{Platform, crashed};
use crate::unit::Unit;
use crate::{Config, Role};

/// One run of a server, on the current runtime. Returns why it has ended.
pub async fn serve(config: &Config, platform: Arc<dyn Platform>, on_ready: impl FnOnce()) -> Error {
    match Parts::start(config, platform, |_, _| Ok(())).await {
        Ok(mut parts) => parts.run(on_ready).await,
        Err(failure) => failure,
    }
}

/// They stop in this order.
pub struct Parts {
    _workers: Option<Workers>,
    _committer: Option<Committer>,
    link: Link,
    /// Of the work on files.
    failures: UnboundedReceiver<Error>,
    services: Arc<Services>,
    listeners: [Listener; 2],
    pub bound: SocketAddr,
    pub address: SocketAddr,
}

/// What the parts are made from.
struct Site<'a> {
    config: &'a Config,
    platform: Arc<dyn Platform>,
    folder: Option<Folder>,
    failures: UnboundedSender<Error>,
}

impl Parts {
    /// `claim` is given a controller's data folder and its address, before anything in that folder is changed.
    pub async fn start(
        config: &Config,
        platform: Arc<dyn Platform>,
        claim: impl FnOnce(&Folder, SocketAddr) -> Result<()>,
    ) -> Result<Self> {
        config.check()?;
        let token = config.token.as_deref().map_or_else(Token::find_or_generate, Token::new)?;
        let tokens = Arc::new(Mutex::new(vec![token]));
        let encryption = Encryption::of(config.encrypt)?;
        let incarnation = u64::from_ne_bytes(random());
        let (tcp, bound) = listen(&config.listen).await?;
        let address = advertised(config.advertise.as_deref(), bound).await?;
        let listeners = [tcp, Listener::local(incarnation)?];
        let (sender, failures) = unbounded_channel();
        let site = Site { config, folder: config.data_folder(&*platform)?, platform, failures: sender };
        let deployment = site.folder.as_ref().map(Folder::identify).transpose()?.flatten();
        site.folder.as_ref().filter(|_| config.has_controller()).map_or(Ok(()), |folder| claim(folder, address))?;
        let (ledger, _committer) =
            config.has_controller().then(|| site.start_controller(deployment)).transpose()?.unzip();
        let (mut unit, mut _workers, mut late_join, mut link): (_, _, _, Link) =
            (None, None, None, Box::pin(pending()));
        if !matches!(config.role, Role::Controller) {
            let ((reports, reported), patience) = (unbounded_channel(), config.patience_once_joined());
            let (tier, disk) = config.claim_disk(&*site.platform, site.folder.as_ref())?.unzip();
            let (capacity, disk_capacity) = (config.budget()?, disk.map_or(0, |disk| disk.budget));
            let (address, is_durable) = (address.to_string(), site.folder.is_some());
            let is_elastic = is_durable && config.spill.budget.is_none();
            let contact = Contact {
                address,
                incarnation,
                capacity,
                disk_capacity,
                is_durable,
                is_elastic,
                is_beside_controller: ledger.is_some(),
                ..Contact::default()
            };
            let peers = Peers::new(Arc::clone(&site.platform), Arc::clone(&tokens), encryption);
            let own = Arc::clone(unit.insert(Unit::new(capacity, disk, reports, peers)?));
            _workers =
                tier.map(|tier| Workers::start(&site.platform, &own, tier, site.failures.clone())).transpose()?;
            link = match (&config.role, &ledger) {
                (Role::Unit { controller }, _) => {
                    let dialer = own.peers.dialer()?;
                    let joining = Joining { dialer, controller: controller.clone(), contact, deployment, patience };
                    let socket = joining.connect(false, config.patience.unwrap_or_default()).await;
                    let socket = socket.map_err(|refusal| match &site.folder {
                        Some(Folder { path, .. }) => refusal.context(format_args!("the unit of {path:?}")),
                        None => refusal,
                    })?;
                    joining.into_link(socket, own, reported)
                }
                (_, Some(ledger)) => {
                    let link = link::join_in_process(Arc::clone(&ledger.controller), own, contact, reported);
                    Box::pin(ledger.run_beside_sockets(link)?)
                }
                (_, None) => {
                    let (awaited, link) = LateJoin::new(own, contact, deployment, patience, reported);
                    late_join = Some(awaited);
                    link
                }
            };
        }
        let identity =
            Identity { incarnation, deployment: ledger.as_ref().and_then(|it| it.controller.deployment), encryption };
        let services = Arc::new(Services { ledger, unit, late_join, tokens, identity, last_connection: 0.into() });
        Ok(Self { _workers, _committer: _committer.flatten(), link, failures, services, listeners, bound, address })
    }

    pub fn incarnation(&self) -> u64 {
        self.services.identity.incarnation
    }

    pub fn unit(&self) -> Option<&Arc<Unit>> {
        self.services.unit.as_ref()
    }

    pub fn controller(&self) -> Option<&Arc<Controller>> {
        self.services.ledger.as_ref().map(|ledger| &ledger.controller)
    }

    /// Before a stop. The next start on the data folder would wait for clients whose leave was still unread.
    pub async fn hear_farewells(&self) {
        let durable = self.services.ledger.as_ref().filter(|ledger| ledger.controller.deployment.is_some());
        OptionFuture::from(durable.map(ControllerThreads::catch_up)).await;
    }

    /// Admits connections and serves the unit's requests, until something fails.
    pub async fn run(&mut self, on_ready: impl FnOnce()) -> Error {
        let (services, [tcp, local]) = (&self.services, &self.listeners);
        let link = tokio::spawn(std::mem::replace(&mut self.link, Box::pin(pending())));
        let getting_ready = async {
            if let Some(unit) = services.unit.as_ref().filter(|_| services.late_join.is_none()) {
                _ = unit.is_ready.subscribe().wait_for(|&is_ready| is_ready).await;
            }
            on_ready();
            pending().await
        };
        tokio::select! {
            biased;
            Some(failure) = self.failures.recv() => failure,
            broken = link => broken.unwrap_or_else(|_| crashed()),
            Some(()) = OptionFuture::from(services.ledger.as_ref().map(ControllerThreads::watch_over)) => crashed(),
            () = services.accept_from(tcp) => crashed(),
            () = services.accept_from(local) => crashed(),
            never = getting_ready => never,
        }
    }
}

impl Site<'_> {
    /// `deployment` is what the data folder's label says.
    fn start_controller(&self, deployment: Option<u64>) -> Result<(ControllerThreads, Option<Committer>)> {
        let (allowance, platform) = (self.config.allowance()?, &self.platform);
        let Some(folder) = &self.folder else {
            return Ok((ControllerThreads::start(platform, || Controller::new(allowance))?, None));
        };
        let mut journal = None;
        let ledger = ControllerThreads::start(platform, || {
            // Its own unit would find any damage only after the journal has been added to.
            let units = deployment.filter(|_| matches!(self.config.role, Role::AllInOne));
            let check = |id| folder.visible_units().and_then(|units| folder.check_indexes(&units, id));
            let (controller, opened) = recover(folder, allowance, || units.map_or(Ok(()), check))?;
            journal = Some(opened);
            Ok(controller)
        })?;
        let start =
            |journal| Committer::start(platform, &ledger.controller, folder.clone(), journal, self.failures.clone());
        let committer = journal.map(start).transpose()?;
        Ok((ledger, committer))
    }
}

async fn listen(address: &str) -> Result<(Listener, SocketAddr)> {
    let mut result = Err(std::io::Error::other("the name has no address"));
    for candidate in resolve(address).await? {
        result = result.or_else(|_| Listener::tcp(candidate));
    }
    result.map_err(|cause| error!(Unavailable, "cannot listen on {address:?}: {cause}"))
}

async fn advertised(given: Option<&str>, bound: SocketAddr) -> Result<SocketAddr> {
    let Some(given) = given else { return Ok(bound) };
    if let Ok(ip) = given.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
        return Ok(SocketAddr::new(ip, bound.port()));
    }
    let whole = if given.contains(':') { given.to_owned() } else { format!("{given}:{}", bound.port()) };
    let candidates = resolve(&whole).await.map_err(|error| error.context("the advertised address"))?;
    let fitting = candidates.iter().find(|candidate| candidate.is_ipv4() == bound.is_ipv4()).or(candidates.first());
    fitting.copied().ok_or_else(|| error!(InvalidInput, "the advertised name {given:?} has no address"))
}
