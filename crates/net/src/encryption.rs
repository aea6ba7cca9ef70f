//! Which TCP connections a server encrypts.

use headrace_protocol::{Result, error};

const VARIABLE: &str = "HEADRACE_ENCRYPT";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encryption {
    #[default]
    BetweenHosts,
    Always,
    /// Unless the client insists.
    Never,
}

impl Encryption {
    /// `setting` is a caller's `encrypt`, which goes before the environment's.
    pub fn of(setting: Option<bool>) -> Result<Self> {
        Ok(match setting.map_or_else(Self::setting_in_environment, |it| Ok(Some(it)))? {
            None => Self::BetweenHosts,
            Some(true) => Self::Always,
            Some(false) => Self::Never,
        })
    }

    pub fn setting_in_environment() -> Result<Option<bool>> {
        let text = std::env::var_os(VARIABLE).unwrap_or_default();
        match &text.to_string_lossy().trim().to_ascii_lowercase()[..] {
            "" | "auto" => Ok(None),
            "1" | "true" | "yes" | "on" => Ok(Some(true)),
            "0" | "false" | "no" | "off" => Ok(Some(false)),
            _ => Err(error!(InvalidInput, "{VARIABLE} is {text:?}; it can be 1, 0 or \"auto\"")),
        }
    }
}
