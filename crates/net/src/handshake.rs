//! Both sides of opening a connection: choosing the transport, and proving to each other who they are.
//!
//! Each side signs both nonces with the token. Only on a Unix socket, and between processes of
//! [one principal](crate::principal), does a badge do instead. The signatures also cover whether TLS was agreed on, and its
//! session, so that nobody who lacks the token can leave it out or come between the two.

use std::net::SocketAddr;

use headrace_protocol::messages::{Challenge, Hello, Proof, Reply, Service, Welcome};
use headrace_protocol::{ErrorKind, Result, ensure, error};
use hmac::Mac;
use prost::Message;
use rustix::process::{Pid, geteuid};

use crate::listener::{local_address, resolve};
use crate::principal::{Badge, is_same_principal};
use crate::tls::Tls;
use crate::{Encryption, Socket, Token, host, patiently, random};

const TRANSPORT_VARIABLE: &str = "HEADRACE_TRANSPORT";
const CLIENT: &str = "client";
const SERVER: &str = "server";

/// What signatures and badges are for.
///
/// Anybody can take the name of a distant server's Unix socket, and pass the handshake on to that server. So over a
/// Unix socket this also says where the name is valid: there, the server itself holds it.
fn transcript(socket: &Socket, hello: &Hello, challenge: &Challenge) -> Vec<u8> {
    let challenge = Challenge { badge: None, ..challenge.clone() };
    let mut transcript = [hello.encode_length_delimited_to_vec(), challenge.encode_length_delimited_to_vec()].concat();
    if socket.peer().is_none() {
        transcript.extend(format!("local {:?} {:?}", host::boot_id(), host::namespace("net")).bytes());
    }
    transcript
}

fn sign(token: &Token, role: &str, transcript: &[u8]) -> Vec<u8> {
    token.signer(role, transcript).finalize().into_bytes().to_vec()
}

fn is_signed(token: &Token, role: &str, transcript: &[u8], signature: &[u8]) -> bool {
    token.signer(role, transcript).verify_slice(signature).is_ok()
}

/// The process at the other end of a Unix socket, if this one can see it. Other users have to come over TCP.
fn local_peer(socket: &Socket) -> Result<Option<Pid>> {
    let (user, pid) = socket.peer_credentials()?;
    ensure!(user == geteuid(), Authentication, "the server runs as another user");
    Ok(pid)
}

/// Opens connections.
#[derive(Clone)]
pub struct Dialer {
    /// If `None`, the user's token is looked up for each connection.
    token: Option<Token>,
    tcp_only: bool,
    insists_on_tls: bool,
}

pub struct Dialed {
    pub socket: Socket,
    /// The server's TCP address, even if the socket is a Unix one.
    pub address: SocketAddr,
    pub identity: Identity,
}

/// Who a server is, as in a [`Challenge`].
#[derive(Clone, Copy)]
pub struct Identity {
    pub incarnation: u64,
    pub deployment: Option<u64>,
    /// A client learns only whether it is `Always`.
    pub encryption: Encryption,
}

impl Dialer {
    pub fn new(token: Option<Token>, tcp_only: bool) -> Result<Self> {
        let transport = std::env::var_os(TRANSPORT_VARIABLE).unwrap_or_default().to_ascii_lowercase();
        ensure!(
            ["", "auto", "tcp"].iter().any(|known| transport == *known),
            InvalidInput,
            "{TRANSPORT_VARIABLE} is {transport:?}; it can be \"auto\" or \"tcp\""
        );
        let insists_on_tls = Encryption::of(None)? == Encryption::Always;
        Ok(Self { token, tcp_only: tcp_only || transport == "tcp", insists_on_tls })
    }

    /// For a server, or the clients of a controller, with that setting.
    pub fn following(self, encryption: Encryption) -> Self {
        Self { insists_on_tls: self.insists_on_tls || encryption == Encryption::Always, ..self }
    }

    fn hello(&self, socket: &Socket, service: Service) -> Hello {
        let (nonce, leaves_host) = (random::<32>().into(), socket.leaves_host());
        Hello { service: service.into(), nonce, leaves_host, insists_on_tls: self.insists_on_tls }
    }

    pub fn token(&self) -> Result<Token> {
        self.token.clone().map_or_else(Token::find, Ok)
    }

    /// Reaches whichever server is at `host:port`.
    pub async fn dial(&self, address: &str, service: Service) -> Result<Dialed> {
        patiently(async {
            let mut result = Err(error!(Unavailable, "the name has no address"));
            for candidate in resolve(address).await? {
                result = self.dial_through_tcp(candidate, service, None).await;
                if !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
                    break;
                }
            }
            result
        })
        .await
    }

    /// Reaches one incarnation of a server, and not a successor at its address.
    pub async fn dial_known(&self, address: SocketAddr, incarnation: u64, service: Service) -> Result<Socket> {
        patiently(async {
            match self.dial_local(incarnation, service).await? {
                Some(socket) => Ok(socket),
                None => Ok(self.dial_through_tcp(address, service, Some(incarnation)).await?.socket),
            }
        })
        .await
    }

    async fn dial_through_tcp(&self, address: SocketAddr, service: Service, known: Option<u64>) -> Result<Dialed> {
        let socket = Socket::connect(&address.into()).await?;
        let hello = self.hello(&socket, service);
        let challenge: Challenge = socket.exchange(hello.clone()).await?;
        let Challenge { incarnation, deployment, always_encrypts, .. } = challenge;
        let encryption = if always_encrypts { Encryption::Always } else { Encryption::BetweenHosts };
        let identity = Identity { incarnation, deployment, encryption };
        ensure!(known.is_none_or(|known| known == incarnation), Unavailable, "another server has taken its address");
        if known.is_none()
            && let Some(socket) = self.dial_local(incarnation, service).await?
        {
            return Ok(Dialed { socket, address, identity });
        }

        let mut transcript = transcript(&socket, &hello, &challenge);
        if challenge.starts_tls {
            transcript.extend(socket.start_tls(Tls::client()?).await?);
        }
        self.prove_token(&socket, &transcript).await?;
        Ok(Dialed { socket, address, identity })
    }

    async fn prove_token(&self, socket: &Socket, transcript: &[u8]) -> Result<()> {
        let token = self.token()?;
        let proof = Proof { signature: sign(&token, CLIENT, transcript), badge: None };
        let Welcome { signature } = socket.exchange(proof).await?;
        ensure!(
            is_signed(&token, SERVER, transcript, &signature),
            Authentication,
            "the server does not know the token"
        );
        Ok(())
    }

    /// `None` if the server is on another host, or either side does not accept the other. What listens here may be a
    /// stranger, so the last word on that comes over TCP.
    async fn dial_local(&self, incarnation: u64, service: Service) -> Result<Option<Socket>> {
        if self.tcp_only || service == Service::Bulk {
            return Ok(None);
        }
        let Ok(socket) = Socket::connect(&local_address(incarnation)).await else { return Ok(None) };
        match self.greet_locally(&socket, incarnation, service).await {
            Err(refusal) if refusal.kind() == ErrorKind::Authentication => Ok(None),
            greeted => greeted.map(|()| Some(socket)),
        }
    }

    async fn greet_locally(&self, socket: &Socket, incarnation: u64, service: Service) -> Result<()> {
        let (server, hello) = (local_peer(socket)?, self.hello(socket, service));
        let challenge: Challenge = socket.exchange(hello.clone()).await?;
        ensure!(challenge.incarnation == incarnation, Authentication, "another server has answered");
        let transcript = transcript(socket, &hello, &challenge);
        if !is_same_principal(server, challenge.badge, SERVER, &transcript)? {
            return self.prove_token(socket, &transcript).await;
        }
        let badge = Badge::new(CLIENT, &transcript)?;
        // A server with fewer privileges than this process cannot see its badge.
        let signature = self.token().map(|token| sign(&token, CLIENT, &transcript)).unwrap_or_default();
        socket.exchange::<Welcome>(Proof { signature, badge: badge.as_ref().map(Badge::descriptor) }).await.map(drop)
    }
}

/// The server's side. `offers` says why a service cannot be had here. A refusal is sent to the peer, and returned.
pub async fn admit(
    socket: &Socket,
    tokens: &[Token],
    identity: Identity,
    offers: impl Fn(Service) -> Result<()>,
) -> Result<Service> {
    patiently(async {
        let checked = authenticate(socket, tokens, identity).await;
        let admitted = checked.and_then(|(service, welcome)| offers(service).map(|()| (service, welcome)));
        socket.send_frame(&Reply::from(admitted.clone().map(|(_, welcome)| welcome))).await?;
        admitted.map(|(service, _)| service)
    })
    .await
}

async fn authenticate(socket: &Socket, tokens: &[Token], identity: Identity) -> Result<(Service, Welcome)> {
    let hello: Hello = socket.receive_request().await?;
    let service = Service::try_from(hello.service).map_err(|_| error!(InvalidInput, "no such service"))?;
    let client = if socket.peer().is_none() { local_peer(socket)? } else { None };

    let Identity { incarnation, deployment, encryption } = identity;
    let is_wanted = match encryption {
        Encryption::BetweenHosts => hello.leaves_host || socket.leaves_host(),
        other => other == Encryption::Always,
    };
    let starts_tls = socket.peer().is_some() && (is_wanted || hello.insists_on_tls);
    let (nonce, always_encrypts) = (random::<32>().into(), encryption == Encryption::Always);
    let challenge = Challenge { nonce, incarnation, deployment, badge: None, starts_tls, always_encrypts };
    let mut transcript = transcript(socket, &hello, &challenge);
    let badge = if client.is_some() { Badge::new(SERVER, &transcript)? } else { None };
    socket.send_frame(&Reply::from(Challenge { badge: badge.as_ref().map(Badge::descriptor), ..challenge })).await?;
    if starts_tls {
        transcript.extend(socket.start_tls(Tls::server()?).await?);
    }
    let proof: Proof = socket.receive_request().await?;
    drop(badge);

    if let Some(token) = tokens.iter().find(|token| is_signed(token, CLIENT, &transcript, &proof.signature)) {
        return Ok((service, Welcome { signature: sign(token, SERVER, &transcript) }));
    }
    let is_trusted = is_same_principal(client, proof.badge, CLIENT, &transcript)?;
    ensure!(is_trusted, Authentication, "wrong token; set HEADRACE_TOKEN to the server's");
    Ok((service, Welcome::default()))
}
