//! What the public traces, which are of serving, have in common.

/// A request to a language model.
#[derive(Clone, Debug, PartialEq)]
pub struct ServingRequest {
    /// From any origin.
    pub arrival_us: i64,
    /// A digest of its name.
    pub session: Option<u64>,
    pub prompt_tokens: u32,
    pub response_tokens: u32,
}

/// A name without its letter case, spaces and punctuation.
pub fn bare_name(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
}

pub fn session_digest(name: &str) -> Option<u64> {
    (!name.is_empty()).then(|| xxhash_rust::xxh3::xxh3_64(name.as_bytes()))
}
