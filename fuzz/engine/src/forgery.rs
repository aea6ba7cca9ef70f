//! Builds a data folder's logs from frames, with the right checksums around any content.

use prost::encoding::decode_varint;
use xxhash_rust::xxh3::xxh3_64_with_seed;

const RECEIPT_OFFSET: usize = 64;
const FRAMES_OFFSET: usize = 128;

/// What a frame's body does to a file. Numbers in a body are varints, and those that it lacks are 0.
#[derive(Clone, Copy)]
pub enum Part {
    /// Is appended as it is.
    Raw,
    /// The deployment, the salt, the first file, the predecessor, and how far its length is off.
    Header,
    Frame,
    /// How far the synced length is off, and whether the file is closed.
    Receipt,
    /// A place, and what is written there.
    Damage,
    /// A length.
    Cut,
}

impl Part {
    /// The id of a frame for that file.
    pub fn of(self, file: u8) -> u64 {
        u16::from_le_bytes([file, self as u8]).into()
    }

    /// The reverse.
    pub fn find(id: u64, files: usize) -> (Self, usize) {
        use Part::*;
        let ([file, part, ..], parts) = (id.to_le_bytes(), [Raw, Header, Frame, Receipt, Damage, Cut]);
        (parts[usize::from(part) % parts.len()], usize::from(file) % files)
    }
}

#[derive(Default)]
pub struct Log {
    pub bytes: Vec<u8>,
    salt: u64,
}

fn numbers<const N: usize>(mut body: &[u8]) -> [u64; N] {
    [(); N].map(|()| decode_varint(&mut body).unwrap_or(0))
}

impl Log {
    /// `length_of` a file, by its number.
    pub fn apply(&mut self, magic: &[u8; 8], part: Part, mut body: &[u8], length_of: impl Fn(u64) -> u64) {
        let end = self.bytes.len() as u64;
        match part {
            Part::Raw => self.bytes.extend(body),
            Part::Header => {
                let [deployment, salt, first, predecessor, error] = numbers(body);
                let (magic, length) = (u64::from_le_bytes(*magic), length_of(predecessor) ^ error);
                self.salt = salt;
                self.seal(0, &[magic, deployment, salt, first, predecessor, length], 0);
                self.seal(RECEIPT_OFFSET, &[0, 0], salt);
            }
            Part::Frame => {
                let head = [body.len() as u64, xxh3_64_with_seed(body, self.salt ^ end)].map(u64::to_le_bytes);
                self.bytes.extend([head.as_flattened(), body].concat());
            }
            Part::Receipt => {
                let [error, is_closed] = numbers(body);
                self.seal(RECEIPT_OFFSET, &[end ^ error, is_closed], self.salt);
            }
            Part::Damage => {
                let place = decode_varint(&mut body).unwrap_or(0) % (end + 1);
                self.bytes[place as usize..].iter_mut().zip(body).for_each(|(byte, new)| *byte = *new);
            }
            Part::Cut => self.bytes.truncate(numbers::<1>(body)[0] as usize),
        }
    }

    fn seal(&mut self, place: usize, numbers: &[u64], seed: u64) {
        let mut bytes = Vec::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes()));
        bytes.extend(xxh3_64_with_seed(&bytes, seed).to_le_bytes());
        self.bytes.resize(self.bytes.len().max(FRAMES_OFFSET), 0);
        self.bytes[place..][..bytes.len()].copy_from_slice(&bytes);
    }
}
