//! A piece's place in two parts: the high bits of its numbers, which many cells have in common, and the low bits.

use headrace_protocol::{Slice, UnitId, allocations_of};

use super::Place;

/// The high bits.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Region {
    has_shape: bool,
    /// With a data folder, an allocation's id begins with its unit's. That is left out, or each unit had its own traits.
    is_relative: bool,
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
#[inline]
fn widths(has_shape: bool) -> [u32; 4] {
    if has_shape { [10, 24, 30, 0] } else { [6, 20, 24, 14] }
}

#[inline]
pub fn split((unit, slice): Place, has_shape: bool) -> (Region, Spot) {
    let ([unit_bits, allocation_bits, offset_bits, length_bits], mut spot) = (widths(has_shape), 0);
    let mut high = |number: u64, bits| {
        spot = spot << bits | low(number, bits);
        number >> bits
    };
    let own = allocations_of(unit);
    let is_relative = own.contains(&slice.allocation);
    let unit = high(unit.into(), unit_bits) as UnitId;
    let allocation = high(slice.allocation - if is_relative { own.start } else { 0 }, allocation_bits);
    let offset = high(slice.offset, offset_bits);
    let length = high(slice.length, length_bits);
    (Region { has_shape, is_relative, unit, allocation, offset, length }, Spot(spot))
}

#[inline]
pub fn join(region: &Region, Spot(mut spot): Spot) -> Place {
    let [unit_bits, allocation_bits, offset_bits, length_bits] = widths(region.has_shape);
    let mut whole = |high: u64, bits| {
        let number = high << bits | low(spot, bits);
        spot >>= bits;
        number
    };
    let length = whole(region.length, length_bits);
    let offset = whole(region.offset, offset_bits);
    let allocation = whole(region.allocation, allocation_bits);
    let unit = whole(region.unit.into(), unit_bits) as UnitId;
    let allocation = allocation + if region.is_relative { allocations_of(unit).start } else { 0 };
    (unit, Slice { allocation, offset, length })
}

#[inline]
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

    #[test]
    fn the_units_of_a_data_folder_share_a_region() {
        let places = [1, 2].map(|unit| (unit, Slice::new(allocations_of(unit).start + 5, 0..8)));
        let [first, second] = places.map(|place| split(place, true));
        assert!(first.0 == second.0);
        assert_eq!([first, second].map(|(region, spot)| join(&region, spot)), places);
    }
}
