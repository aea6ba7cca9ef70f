//! TLS with no certificates. A server's key is made at its start and proves nothing: who is at the other end is settled
//! afterwards, by a signature with the token that covers the session's [binding](super::Tls::binding).

use std::io;
use std::sync::Arc;

use headrace_memory::fork::PerProcess;
use ring::rand::SystemRandom;
use ring::signature::Ed25519KeyPair;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::{self as backend, cipher_suite, sign};
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{ClientConfig, DigitallySignedStruct, Error, ServerConfig, SignatureScheme};

/// The quickest suite, on any processor that trains models.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc takes minutes to compile")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider {
        cipher_suites: vec![cipher_suite::TLS13_AES_128_GCM_SHA256],
        ..backend::default_provider()
    })
}

pub fn client() -> io::Result<Arc<ClientConfig>> {
    static CONFIG: PerProcess<Arc<ClientConfig>> = PerProcess::new();
    let make = || {
        let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13])?;
        let mut config = builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyKey)).with_no_client_auth();
        config.resumption = Resumption::disabled();
        Ok::<_, Error>(Arc::new(config))
    };
    CONFIG.get_or_try_make(make).cloned().map_err(io::Error::other)
}

pub fn server() -> io::Result<Arc<ServerConfig>> {
    static CONFIG: PerProcess<Arc<ServerConfig>> = PerProcess::new();
    let make = || {
        let secret = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).map_err(|_| Error::FailedToGetRandomBytes)?;
        let key = sign::any_eddsa_type(&secret.as_ref().into())?;
        let public = CertificateDer::from(key.public_key().expect("an Ed25519 key has one").to_vec());
        let keys = AlwaysResolvesServerRawPublicKeys::new(Arc::new(CertifiedKey::new(vec![public], key)));
        let builder = ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13])?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(keys));
        config.send_tls13_tickets = 0;
        Ok::<_, Error>(Arc::new(config))
    };
    CONFIG.get_or_try_make(make).cloned().map_err(io::Error::other)
}

/// Accepts any server that has the key which it shows.
#[derive(Debug)]
struct AnyKey;

impl ServerCertVerifier for AnyKey {
    fn verify_server_cert(
        &self,
        _key: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _status: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _message: &[u8],
        _key: &CertificateDer<'_>,
        _signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = provider().signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
