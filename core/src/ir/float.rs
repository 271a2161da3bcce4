//! The numbers that the bits of a float stand for.

use super::{FloatFormat, Specials};

impl FloatFormat {
    /// The number that `bits` stand for. Every format fits in an `f64` exactly.
    pub fn decode(self, bits: u64) -> f64 {
        let (sign, magnitude) = (bits & self.sign_bit(), bits & (self.magnitudes() - 1));
        let (exponent, mantissa) = (magnitude >> self.mantissa_bits, magnitude & (self.implicit_one() - 1));
        let value = match self.specials {
            Specials::Ieee if magnitude == self.largest() + 1 => f64::INFINITY,
            Specials::FiniteUnsignedZero if sign != 0 && magnitude == 0 => return f64::NAN,
            _ if magnitude > self.largest() => f64::NAN,
            Specials::ExponentOnly => power_of_two(exponent as i32 - self.bias),
            _ => {
                let significand = if exponent == 0 { mantissa } else { mantissa + self.implicit_one() };
                significand as f64 / self.implicit_one() as f64 * power_of_two(exponent.max(1) as i32 - self.bias)
            }
        };
        if sign == 0 { value } else { -value }
    }

    /// The bits of the nearest number, with ties to even. Overflow gives infinity, or else NaN, or else the largest.
    pub fn encode(self, value: f64) -> u64 {
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        let (nan, overflow) = match self.specials {
            Specials::Ieee => (sign | (self.largest() + 1 + self.implicit_one() / 2), sign | (self.largest() + 1)),
            Specials::FiniteUnsignedZero => (self.sign_bit(), self.sign_bit()),
            Specials::Finite | Specials::ExponentOnly => (sign | (self.largest() + 1), sign | (self.largest() + 1)),
            Specials::Absent => (self.sign_bit(), sign | self.largest()),
        };
        let exponent_only = self.specials == Specials::ExponentOnly;
        if value.is_nan() || (exponent_only && value <= 0.0) {
            return nan;
        }
        if value.is_infinite() {
            return overflow;
        }
        let least_exponent = i32::from(!exponent_only) - self.bias;
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(least_exponent);
        let significand = (value.abs() / power_of_two(exponent) * self.implicit_one() as f64).round_ties_even() as u64;
        // A significand that rounds up to the next power of two carries into the exponent.
        let magnitude = (((exponent - least_exponent) as u64) << self.mantissa_bits) + significand;
        match magnitude.saturating_sub(exponent_only.into()) {
            magnitude if magnitude > self.largest() => overflow,
            0 if self.specials == Specials::FiniteUnsignedZero => 0,
            magnitude => sign | magnitude,
        }
    }

    fn implicit_one(self) -> u64 {
        1 << self.mantissa_bits
    }

    /// The number of bit patterns without the sign.
    fn magnitudes(self) -> u64 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    fn sign_bit(self) -> u64 {
        if self.specials == Specials::ExponentOnly { 0 } else { self.magnitudes() }
    }

    /// The bits of the largest finite number.
    fn largest(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.magnitudes() - self.implicit_one() - 1,
            Specials::Finite | Specials::ExponentOnly => self.magnitudes() - 2,
            Specials::FiniteUnsignedZero | Specials::Absent => self.magnitudes() - 1,
        }
    }
}

/// Exact for the exponents of normal `f64`s.
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}
