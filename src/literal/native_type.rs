//! The Rust types that hold HLO's elements.

use crate::shape::ElementType;

mod sealed {
    pub trait Sealed {}
}

/// A Rust type with the representation of an [`ElementType`].
///
/// The types of under 8 bits and the 8-bit floats have none, and are read as bytes.
pub trait NativeType:
    sealed::Sealed + bytemuck::NoUninit + bytemuck::CheckedBitPattern + Send + Sync
{
    /// The element type that this type represents.
    const ELEMENT_TYPE: ElementType;
}

macro_rules! native_types {
    ($($native:ty => $variant:ident,)+) => {$(
        impl sealed::Sealed for $native {}
        impl NativeType for $native {
            const ELEMENT_TYPE: ElementType = ElementType::$variant;
        }
    )+};
}

native_types! {
    bool => Pred,
    i8 => S8,
    i16 => S16,
    i32 => S32,
    i64 => S64,
    u8 => U8,
    u16 => U16,
    u32 => U32,
    u64 => U64,
    half::f16 => F16,
    half::bf16 => Bf16,
    f32 => F32,
    f64 => F64,
    num_complex::Complex32 => C64,
    num_complex::Complex64 => C128,
}
