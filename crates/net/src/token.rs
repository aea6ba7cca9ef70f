use std::env;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use headrace_protocol::{Result, ensure, error};
use hmac::{Hmac, KeyInit, Mac};
use rustix::process::geteuid;
use sha2::Sha256;

const VARIABLE: &str = "HEADRACE_TOKEN";
const NONCE_BYTES: usize = 32;

/// Bytes from the system's generator.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    match crate::simulated::network() {
        Some(network) => network.fill_at_random(&mut bytes),
        None => getrandom::fill(&mut bytes).expect("the kernel provides random bytes"),
    }
    bytes
}

/// The secret that a deployment's processes share. It never crosses the network, and has no `Debug` to print it.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    pub fn new(secret: &str) -> Result<Self> {
        ensure!(!secret.trim().is_empty(), Authentication, "the token is empty");
        Ok(Self(secret.trim().to_owned()))
    }

    /// The token in `HEADRACE_TOKEN`, or else in the user's token file.
    pub fn find() -> Result<Self> {
        Self::existing()?.ok_or_else(|| {
            error!(
                Authentication,
                "no token: set {VARIABLE} to the server's token, or copy its file to {:?}",
                files()[0]
            )
        })
    }

    /// As [`find`](Self::find), but writes a token file if there is none.
    pub fn find_or_generate() -> Result<Self> {
        if Self::existing()?.is_none() {
            let files = files();
            let (first, others) = files.split_first().expect("the temporary folder is always a candidate");
            let written = others.iter().fold(generate(first), |result, file| result.or_else(|_| generate(file)));
            written
                .map_err(|cause| error!(Authentication, "cannot write {first:?}: {cause}; set {VARIABLE} instead"))?;
        }
        Self::find()
    }

    fn existing() -> Result<Option<Self>> {
        match env::var_os(VARIABLE).filter(|secret| !secret.is_empty()) {
            Some(secret) => Self::new(&secret.to_string_lossy()).map(Some),
            None => files().iter().find_map(|file| read(file).transpose()).transpose(),
        }
    }

    /// Hides `secret` from all who do not know this token.
    pub fn mask(&self, secret: &Self) -> Vec<u8> {
        let nonce = random::<NONCE_BYTES>();
        [&nonce[..], &self.flip(&nonce, secret.0.as_bytes())].concat()
    }

    pub fn unmask(&self, masked: &[u8]) -> Result<Self> {
        let parts = masked.split_at_checked(NONCE_BYTES);
        let secret = parts.and_then(|(nonce, rest)| String::from_utf8(self.flip(nonce, rest)).ok());
        Self::new(&secret.ok_or_else(|| error!(Authentication, "the token was masked with another"))?)
    }

    fn flip(&self, nonce: &[u8], bytes: &[u8]) -> Vec<u8> {
        let block = |index: u64| self.signer("mask", nonce).chain_update(index.to_le_bytes()).finalize().into_bytes();
        bytes.iter().zip((0..).flat_map(block)).map(|(byte, mask)| byte ^ mask).collect()
    }

    /// `role` keeps one side's signature from being replayed as the other's.
    pub(crate) fn signer(&self, role: &str, transcript: &[u8]) -> Hmac<Sha256> {
        let signer = Hmac::<Sha256>::new_from_slice(self.0.as_bytes()).expect("HMAC takes a key of any length");
        signer.chain_update(role).chain_update(transcript)
    }
}

/// In order of preference. The last serves containers whose home is read-only.
fn files() -> Vec<PathBuf> {
    let configured = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let home = configured.or_else(|| Some(env::home_dir()?.join(".config"))).map(|folder| folder.join("headrace"));
    let temporary = env::temp_dir().join(format!("headrace-{}", geteuid().as_raw()));
    home.into_iter().chain([temporary]).map(|folder| folder.join("token")).collect()
}

fn read(path: &Path) -> Result<Option<Token>> {
    if !path.exists() {
        return Ok(None);
    }
    let unreadable = |cause: io::Error| error!(Authentication, "cannot read the token file {path:?}: {cause}");
    let mut file = File::open(path).map_err(unreadable)?;
    let metadata = file.metadata().map_err(unreadable)?;
    ensure!(
        metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o077 == 0,
        Authentication,
        "the token file {path:?} must belong to you and be closed to others (chmod 600)"
    );
    let mut secret = String::new();
    file.read_to_string(&mut secret).map_err(unreadable)?;
    Token::new(&secret).map(Some).map_err(|error| error.context(format_args!("{path:?}")))
}

/// Of servers that start together, one writes the file, and the others read it whole.
fn generate(path: &Path) -> io::Result<()> {
    let folder = path.parent().expect("token files are in a folder");
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{}", random::<32>().map(|byte| format!("{byte:02x}")).concat())?;
    match draft.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}
