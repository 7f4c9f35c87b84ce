//! Randomness without state, so that any event can be made without making those before it.

/// The draws of one numbered thing. Each `purpose` gives an independent draw, and always the same one.
#[derive(Clone, Copy)]
pub(crate) struct Dice(u64);

impl Dice {
    #[inline]
    pub fn new(seed: u64, number: u64) -> Self {
        Self(mix(seed).wrapping_add(number << 8))
    }

    #[inline]
    pub fn bits(self, purpose: impl Into<u8>) -> u64 {
        mix(self.0.wrapping_add(u64::from(purpose.into())))
    }

    /// Uniform in `0.0..1.0`.
    #[inline]
    pub fn unit(self, purpose: impl Into<u8>) -> f64 {
        (self.bits(purpose) >> 11) as f64 / (1u64 << 53) as f64
    }

    #[inline]
    pub fn chance(self, purpose: impl Into<u8>, probability: f64) -> bool {
        self.bits(purpose) < (probability * u64::MAX as f64) as u64
    }

    /// A number in `0..limit`. The higher `skew`, the more draws lie near zero; 1 is uniform.
    #[inline]
    pub fn below(self, purpose: impl Into<u8>, limit: i64, skew: u32) -> i64 {
        let unit = self.unit(purpose);
        // `powi` may round differently from one platform to the next; products do not.
        (0..skew).fold(limit as f64, |value, _| value * unit) as i64
    }

    #[inline]
    pub fn pick<T: Copy>(self, purpose: impl Into<u8>, choices: &[T], skew: u32) -> T {
        choices[self.below(purpose, choices.len() as i64, skew) as usize]
    }
}

/// SplitMix64. It is one-to-one, so the ids made with it never collide.
#[inline]
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}
