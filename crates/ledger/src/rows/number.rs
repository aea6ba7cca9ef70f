//! Integers of any size, floats and booleans, which compare by value, exactly.

use std::cmp::Ordering;

use num_bigint::BigInt;
use num_traits::{FromPrimitive, ToPrimitive, Zero};

/// Up to here, a float holds every integer.
const EXACT_MAX: u64 = 1 << f64::MANTISSA_DIGITS;

/// It is never NaN.
#[derive(Clone, Debug, PartialEq)]
pub struct Number {
    nearest: f64,
    /// What a large integer loses as a float.
    remainder: Option<Box<BigInt>>,
}

impl Number {
    pub fn from_float(nearest: f64) -> Option<Self> {
        (!nearest.is_nan()).then_some(Self { nearest, remainder: None })
    }

    pub fn from_integer(integer: i64) -> Self {
        match integer.unsigned_abs() <= EXACT_MAX {
            true => Self { nearest: integer as f64, remainder: None },
            false => Self::from_large(integer.into()),
        }
    }

    pub fn from_large(integer: BigInt) -> Self {
        let nearest = integer.to_f64().expect("an overflow gives infinity").clamp(f64::MIN, f64::MAX);
        let remainder = integer - BigInt::from_f64(nearest).expect("it is finite");
        Self { nearest, remainder: (!remainder.is_zero()).then(|| remainder.into()) }
    }

    pub fn nearest(&self) -> f64 {
        self.nearest
    }
}

impl Eq for Number {}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nearest.partial_cmp(&other.nearest).expect("neither is NaN").then_with(|| {
            let zero = BigInt::ZERO;
            self.remainder.as_deref().unwrap_or(&zero).cmp(other.remainder.as_deref().unwrap_or(&zero))
        })
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
