//! A piece's place in two parts: the high bits of its numbers, which many cells have in common, and the low bits.

use headrace_protocol::{Slice, UnitId};

use super::Place;

/// The high bits.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Region {
    has_shape: bool,
    unit: UnitId,
    allocation: u64,
    offset: u64,
    length: u64,
}

/// The low bits.
#[derive(Clone, Copy, Default)]
pub struct Spot(u64);

/// How many bits a spot has of the unit, the allocation, the offset and the length. Cells of one shape are of one
/// length, so that needs none.
fn widths(has_shape: bool) -> [u32; 4] {
    if has_shape { [10, 24, 30, 0] } else { [6, 20, 24, 14] }
}

#[inline]
pub fn split((unit, Slice { allocation, offset, length }): Place, has_shape: bool) -> (Region, Spot) {
    let (mut numbers, mut spot) = ([unit.into(), allocation, offset, length], 0);
    for (number, width) in numbers.iter_mut().zip(widths(has_shape)) {
        spot = spot << width | low(*number, width);
        *number >>= width;
    }
    let [unit, allocation, offset, length] = numbers;
    (Region { has_shape, unit: unit as UnitId, allocation, offset, length }, Spot(spot))
}

#[inline]
pub fn join(region: &Region, Spot(mut spot): Spot) -> Place {
    let mut numbers = [region.unit.into(), region.allocation, region.offset, region.length];
    for (number, width) in numbers.iter_mut().zip(widths(region.has_shape)).rev() {
        *number = *number << width | low(spot, width);
        spot >>= width;
    }
    let [unit, allocation, offset, length] = numbers;
    (unit as UnitId, Slice { allocation, offset, length })
}

fn low(number: u64, bits: u32) -> u64 {
    number & ((1 << bits) - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bit_of_a_place_comes_back() {
        for (bit, has_shape) in (0..u64::BITS).flat_map(|bit| [(bit, false), (bit, true)]) {
            let (one, unit) = (1 << bit, 1 << (bit % UnitId::BITS));
            for (unit, allocation, offset, length) in
                [(unit, 0, 0, 0), (0, one, 0, 0), (0, 0, one, 0), (0, 0, 0, one), (!unit, !one, !one, !one)]
            {
                let place = (unit, Slice { allocation, offset, length });
                let (region, spot) = split(place, has_shape);
                assert_eq!(join(&region, spot), place);
            }
        }
    }
}
