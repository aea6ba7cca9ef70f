//! Changes a run of frames so that the lengths in it stay right, which changes to single bytes hardly ever do.
//!
//! It knows the wire format of Protocol Buffers and no schema, so it also reaches fields that no seed has.

use libfuzzer_sys::fuzzer_mutate;
use prost::encoding::{decode_varint, encode_varint};
use xxhash_rust::xxh3::xxh3_64;

use crate::script;

const EDGES: [u64; 10] =
    [63, 65, 4097, 1 << 16, (1 << 22) + 1, u32::MAX as u64, 1 << 32, 1 << 62, 1 << 63, u64::MAX - 1];

struct Dice(u64);

impl Dice {
    fn below(&mut self, end: usize) -> usize {
        self.0 = xxh3_64(&self.0.to_le_bytes());
        self.0 as usize % end.max(1)
    }

    fn number(&mut self) -> u64 {
        match self.below(3) {
            0 => EDGES[self.below(EDGES.len())] + self.below(2) as u64,
            _ => self.below(9) as u64,
        }
    }
}

/// A key, with its wire type, and the value's bytes without their length.
type Field = (u64, Vec<u8>);

fn varint(number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(number, &mut bytes);
    bytes
}

fn parse(mut bytes: &[u8]) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = decode_varint(&mut bytes).ok().filter(|&key| key >= 8)?;
        let length = match key % 8 {
            0 => bytes.iter().position(|&byte| byte < 0x80)? + 1,
            1 => 8,
            2 => decode_varint(&mut bytes).ok()? as usize,
            _ => return None,
        };
        fields.push((key, bytes.split_off(..length)?.to_vec()));
    }
    Some(fields)
}

fn encode(fields: &[Field]) -> Vec<u8> {
    let length = |(key, value): &Field| if key % 8 == 2 { varint(value.len() as u64) } else { Vec::new() };
    fields.iter().flat_map(|field| [varint(field.0), length(field), field.1.clone()].concat()).collect()
}

/// Removes, repeats or moves one item.
fn rearrange<T: Clone>(items: &mut Vec<T>, dice: &mut Dice) {
    if !items.is_empty() {
        let (from, how) = (dice.below(items.len()), dice.below(3));
        let item = if how == 0 { items[from].clone() } else { items.remove(from) };
        if how < 2 {
            items.insert(dice.below(items.len() + 1), item);
        }
    }
}

fn change_bytes(bytes: &mut Vec<u8>, dice: &mut Dice) {
    if dice.below(2) == 0 {
        let (length, room) = (bytes.len(), bytes.len() + 16);
        bytes.resize(room, 0);
        let length = fuzzer_mutate(bytes, length, room);
        return bytes.truncate(length);
    }
    // As a packed list of numbers.
    let mut numbers: Vec<_> = bytes.split_inclusive(|&byte| byte < 0x80).map(<[u8]>::to_vec).collect();
    let position = dice.below(numbers.len());
    match numbers.get_mut(position) {
        Some(number) if dice.below(3) > 0 => *number = varint(dice.number()),
        Some(_) => rearrange(&mut numbers, dice),
        None => numbers.push(varint(dice.number())),
    }
    *bytes = numbers.concat();
}

fn change_message(bytes: &mut Vec<u8>, dice: &mut Dice) {
    let Some(mut fields) = parse(bytes).filter(|_| dice.below(16) > 0) else { return change_bytes(bytes, dice) };
    let (position, new_key) = (dice.below(fields.len()), 8 * (1 + dice.below(21) as u64));
    match (dice.below(12), fields.get_mut(position)) {
        (0, _) => rearrange(&mut fields, dice),
        (1, _) => fields.push((new_key + 2, if dice.below(2) == 0 { Vec::new() } else { b"x".to_vec() })),
        (2, _) | (_, None) => fields.push((new_key, varint(dice.number()))),
        (_, Some((key, value))) => match *key % 8 {
            0 => *value = varint(dice.number()),
            1 => *value = dice.number().to_le_bytes().to_vec(),
            _ => change_message(value, dice),
        },
    }
    *bytes = encode(&fields);
}

/// For `fuzz_mutator!`.
pub fn mutate(data: &mut [u8], size: usize, size_max: usize, seed: u32) -> usize {
    let dice = &mut Dice(seed.into());
    let mut frames = read(&data[..size]);
    if frames.is_empty() || dice.below(20) == 0 {
        return fuzzer_mutate(data, size, size_max);
    }
    let position = dice.below(frames.len());
    match dice.below(8) {
        0 | 1 => rearrange(&mut frames, dice),
        2 => frames[position].0 ^= 1 << dice.below(32),
        _ => change_message(&mut frames[position].1, dice),
    }
    write(&frames, &mut data[..size_max])
}

/// For `fuzz_crossover!`: puts some frames of `other` among those of `first`.
pub fn cross(first: &[u8], other: &[u8], out: &mut [u8], seed: u32) -> usize {
    let dice = &mut Dice(seed.into());
    let [mut frames, other] = [first, other].map(read);
    let (at, from) = (dice.below(frames.len() + 1), dice.below(other.len()));
    frames.splice(at..at, other.into_iter().skip(from).take(1 + dice.below(6)));
    write(&frames, out)
}

fn read(bytes: &[u8]) -> Vec<(u64, Vec<u8>)> {
    script::split(bytes).map(|(id, body)| (id, body.to_vec())).collect()
}

fn write(frames: &[(u64, Vec<u8>)], out: &mut [u8]) -> usize {
    let joined = script::join(frames);
    let length = joined.len().min(out.len());
    out[..length].copy_from_slice(&joined[..length]);
    length
}
