//! Byte counts as people type and read them.

use bytesize::ByteSize;

use crate::{Result, error};

/// Parses `4GiB`, `4G`, `1.5g`, `400MB` or `4096`. A bare `K`, `M`, `G` or `T` is a power of 1024.
pub fn parse(text: &str) -> Result<u64> {
    let trimmed = text.trim();
    let is_bare = trimmed.ends_with(['k', 'K', 'm', 'M', 'g', 'G', 't', 'T']);
    let spelled = if is_bare { format!("{trimmed}iB") } else { trimmed.to_owned() };
    let size = spelled.parse::<ByteSize>();
    size.map(|size| size.as_u64())
        .map_err(|_| error!(InvalidInput, "{text:?} is not a size; write it like 4GiB, 1.5G or 400M"))
}

pub fn display(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_what_people_type() {
        let cases = [
            ("4GiB", 4 << 30),
            ("4G", 4 << 30),
            ("4Gi", 4 << 30),
            ("1.5g", 3 << 29),
            (" 400 M ", 400 << 20),
            ("2kb", 2000),
            ("4096", 4096),
        ];
        for (text, bytes) in cases {
            assert_eq!(parse(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn names_what_it_refuses() {
        for text in ["", "G", "-1G", "4 gigs", "1,5G", "1.2.3M"] {
            assert!(parse(text).unwrap_err().to_string().contains(&format!("{text:?}")), "{text}");
        }
    }
}
