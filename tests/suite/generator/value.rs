//! What the generator knows of a value, including how closely two right answers must agree on it.

use hlojit::ElementType::{self, *};

pub use crate::support::Slack;

/// The common types come up most. `f8e8m0fnu` has no zero, so only conversions use it.
pub const TYPES: [(usize, ElementType); 27] = [
    (40, F32),
    (22, S32),
    (12, F64),
    (7, Pred),
    (6, S64),
    (6, U32),
    (5, Bf16),
    (4, F16),
    (4, U8),
    (4, S8),
    (3, U64),
    (3, C64),
    (2, S16),
    (2, U16),
    (2, C128),
    (1, S4),
    (1, U4),
    (1, S2),
    (1, U2),
    (1, F8E4M3Fn),
    (1, F8E5M2),
    (1, F8E4M3),
    (1, F8E3M4),
    (1, F8E4M3Fnuz),
    (1, F8E5M2Fnuz),
    (1, F8E4M3B11Fnuz),
    (1, F4E2M1Fn),
];

pub trait TypeFacts: Copy {
    fn is_real_float(self) -> bool;
    fn is_narrow(self) -> bool;
    fn is_complex_float(self) -> bool;
    fn is_whole(self) -> bool;
    fn is_signed(self) -> bool;
    /// The type of a complex number's parts, or the type itself.
    fn part(self) -> Self;
    /// The bits of a float's significand.
    fn digits(self) -> i32;
    /// Every whole number up to this magnitude is a value of the type.
    fn exact_limit(self) -> f64;
}

impl TypeFacts for ElementType {
    fn is_real_float(self) -> bool {
        self.name().starts_with(['f', 'b'])
    }

    fn is_narrow(self) -> bool {
        self.is_real_float() && self.bits() < 32
    }

    fn is_complex_float(self) -> bool {
        self.name().starts_with('c')
    }

    fn is_whole(self) -> bool {
        self.name().starts_with(['s', 'u', 'p'])
    }

    fn is_signed(self) -> bool {
        !self.name().starts_with(['u', 'p'])
    }

    fn part(self) -> Self {
        match self {
            C64 => F32,
            C128 => F64,
            real => real,
        }
    }

    fn digits(self) -> i32 {
        match self.part() {
            F64 => 53,
            F32 => 24,
            F16 => 11,
            Bf16 => 8,
            F8E3M4 => 5,
            F8E5M2 | F8E5M2Fnuz => 3,
            F4E2M1Fn => 2,
            F8E8M0Fnu => 1,
            _ => 4,
        }
    }

    fn exact_limit(self) -> f64 {
        match self {
            Pred => 1.0,
            F8E3M4 => 15.0,
            _ if self.is_whole() => {
                2f64.powi(self.bits() as i32 - i32::from(self.is_signed())) - 1.0
            }
            _ => 2f64.powi(self.digits()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trust {
    pub slack: Slack,
    /// For floats and their parts: all are whole numbers of at most this magnitude, so sums and
    /// products of them are the same in any order and at any precision. Otherwise infinity.
    pub bound: f64,
}

impl Trust {
    /// Any bits, and the same ones on every back end.
    pub const BITS: Self = Self { slack: Slack::None, bound: f64::INFINITY };

    pub fn whole(bound: f64) -> Self {
        Self { slack: Slack::None, bound }
    }

    /// For a sum of whole numbers, whose zero has a sign that depends on how it was started.
    pub fn sum(bound: f64) -> Self {
        Self { slack: Slack::ZeroSign, bound }
    }

    /// Nothing may be computed from such a value.
    pub fn within(relative: f64, absolute: f64) -> Self {
        Self { slack: Slack::Error { relative, absolute }, ..Self::BITS }
    }

    /// For a value whose elements come from either.
    pub fn or(self, other: Self) -> Self {
        let slack = if self.slack > other.slack { self.slack } else { other.slack };
        Self { slack, bound: self.bound.max(other.bound) }
    }

    /// For the result of arithmetic, which leaves the bits of a NaN open.
    pub fn computed(self, bound: f64) -> Self {
        let own = if bound.is_finite() { Slack::None } else { Slack::NanBits };
        Self { bound, ..self.or(Self { slack: own, bound }) }
    }
}

#[derive(Clone, Debug)]
pub struct Value {
    /// The instruction's number in the program.
    pub id: usize,
    pub ty: ElementType,
    pub dims: Vec<usize>,
    pub trust: Trust,
}

impl Value {
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    pub fn count(&self) -> usize {
        self.dims.iter().product()
    }
}

/// Writes `1,2,3`.
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Writes `{1,2,3}`.
pub fn braces(numbers: &[usize]) -> String {
    format!("{{{}}}", list(numbers, ","))
}

pub fn shape_text(ty: ElementType, dims: &[usize]) -> String {
    format!("{ty}[{}]", list(dims, ","))
}

pub fn picked(dims: &[usize], dimensions: &[usize]) -> Vec<usize> {
    dimensions.iter().map(|&dimension| dims[dimension]).collect()
}

/// The numbers below `rank` that `dimensions` lacks.
pub fn others(rank: usize, dimensions: &[usize]) -> Vec<usize> {
    (0..rank).filter(|dimension| !dimensions.contains(dimension)).collect()
}

/// Where `order` holds each of `wanted`.
pub fn positions(order: &[usize], wanted: impl IntoIterator<Item = usize>) -> Vec<usize> {
    wanted.into_iter().filter_map(|item| order.iter().position(|&other| other == item)).collect()
}
