//! Both sides of opening a connection: choosing the transport, and proving to each other who they are.
//!
//! On a Unix socket the kernel vouches that the peer is the same user. On TCP each side signs the other's nonce.

use std::net::SocketAddr;

use headrace_protocol::limits::HANDSHAKE_BYTES_MAX;
use headrace_protocol::messages::{Challenge, Hello, Proof, Reply, Request, Service, Welcome};
use headrace_protocol::{Error, Result, ensure, error};
use hmac::Mac;
use prost::Message;

use crate::listener::{local_address, resolve};
use crate::{Socket, Token, patiently, random};

const TRANSPORT_VARIABLE: &str = "HEADRACE_TRANSPORT";

fn transcript(hello: &Hello, challenge: &Challenge) -> Vec<u8> {
    [hello.encode_length_delimited_to_vec(), challenge.encode_length_delimited_to_vec()].concat()
}

async fn exchange<T: TryFrom<Reply, Error = Error>>(socket: &Socket, request: impl Into<Request>) -> Result<T> {
    socket.send_frame(&request.into()).await?;
    socket.receive_frame::<Reply>(HANDSHAKE_BYTES_MAX).await?.into_result()
}

/// Opens connections.
#[derive(Clone, Debug)]
pub struct Dialer {
    /// If `None`, the user's token is looked up once TCP calls for one.
    token: Option<Token>,
    tcp_only: bool,
}

pub struct Dialed {
    pub socket: Socket,
    /// The server's TCP address, even if the socket is a Unix one.
    pub address: SocketAddr,
    pub incarnation: u64,
}

impl Dialer {
    pub fn new(token: Option<Token>, tcp_only: bool) -> Result<Self> {
        let transport = std::env::var_os(TRANSPORT_VARIABLE).unwrap_or_default().to_ascii_lowercase();
        ensure!(
            ["", "auto", "tcp"].iter().any(|known| transport == *known),
            InvalidInput,
            "{TRANSPORT_VARIABLE} is {transport:?}; it can be \"auto\" or \"tcp\""
        );
        Ok(Self { token, tcp_only: tcp_only || transport == "tcp" })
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
                if !result.as_ref().is_err_and(|error| error.kind() == headrace_protocol::ErrorKind::Unavailable) {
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
        let hello = Hello { service: service.into(), nonce: random::<32>().into() };
        let challenge: Challenge = exchange(&socket, hello.clone()).await?;
        let incarnation = challenge.incarnation;
        ensure!(known.is_none_or(|known| known == incarnation), Unavailable, "another server has taken its address");
        if known.is_none()
            && let Some(socket) = self.dial_local(incarnation, service).await?
        {
            return Ok(Dialed { socket, address, incarnation });
        }

        let token = self.token()?;
        let transcript = transcript(&hello, &challenge);
        let signature = token.signer("client", &transcript).finalize().into_bytes().to_vec();
        let welcome: Welcome = exchange(&socket, Proof { signature }).await?;
        let is_genuine = token.signer("server", &transcript).verify_slice(&welcome.signature).is_ok();
        ensure!(is_genuine, Authentication, "the server does not know the token");
        Ok(Dialed { socket, address, incarnation })
    }

    /// `None` if the server is on another host, or runs as another user.
    async fn dial_local(&self, incarnation: u64, service: Service) -> Result<Option<Socket>> {
        if self.tcp_only || service == Service::Bulk {
            return Ok(None);
        }
        match Socket::connect(&local_address(incarnation)).await {
            Ok(socket) if socket.peer_is_this_user()? => {
                exchange::<Welcome>(&socket, Hello { service: service.into(), nonce: Vec::new() }).await?;
                Ok(Some(socket))
            }
            _ => Ok(None),
        }
    }
}

/// The server's side. `offers` says why a service cannot be had here. A refusal is sent to the peer, and returned.
pub async fn admit(
    socket: &Socket,
    tokens: &[Token],
    incarnation: u64,
    offers: impl Fn(Service) -> Result<()>,
) -> Result<Service> {
    patiently(async {
        let checked = authenticate(socket, tokens, incarnation).await;
        let (service, welcome) =
            match checked.and_then(|(service, welcome)| Ok((offers(service).map(|()| service)?, welcome))) {
                Ok(admitted) => admitted,
                Err(refusal) => {
                    socket.send_frame(&Reply::from(refusal.clone())).await?;
                    return Err(refusal);
                }
            };
        socket.send_frame(&Reply::from(welcome)).await?;
        Ok(service)
    })
    .await
}

async fn authenticate(socket: &Socket, tokens: &[Token], incarnation: u64) -> Result<(Service, Welcome)> {
    let hello = Hello::try_from(socket.receive_frame::<Request>(HANDSHAKE_BYTES_MAX).await?)?;
    let service = Service::try_from(hello.service).map_err(|_| error!(InvalidInput, "no such service"))?;
    if socket.peer().is_none() {
        ensure!(socket.peer_is_this_user()?, Authentication, "the server runs as another user");
        return Ok((service, Welcome::default()));
    }

    let challenge = Challenge { nonce: random::<32>().into(), incarnation };
    let transcript = transcript(&hello, &challenge);
    socket.send_frame(&Reply::from(challenge)).await?;
    let proof = Proof::try_from(socket.receive_frame::<Request>(HANDSHAKE_BYTES_MAX).await?)?;
    let token = tokens.iter().find(|token| token.signer("client", &transcript).verify_slice(&proof.signature).is_ok());
    let token = token.ok_or_else(|| error!(Authentication, "wrong token; set HEADRACE_TOKEN to the server's"))?;
    Ok((service, Welcome { signature: token.signer("server", &transcript).finalize().into_bytes().to_vec() }))
}
