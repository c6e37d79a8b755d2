//! `PJRT_Buffer_Type`.

use std::ffi::c_int;

use hlojit::ElementType::{self, *};
use hlojit::{Result, Shape};

use crate::error::unimplemented;

pub const TOKEN: c_int = 23;

macro_rules! codes {
    ($($code:literal $element_type:ident)*) => {
        pub fn from_code(code: c_int) -> Result<ElementType> {
            match code {
                $($code => Ok($element_type),)*
                _ => Err(unimplemented(format!("the PJRT_Buffer_Type {code} is not supported"))),
            }
        }

        /// The code of an array's elements, or of a token.
        pub fn code_of(shape: &Shape) -> Result<c_int> {
            match (shape, shape.as_array().map(|array| array.element_type())) {
                $((_, Some($element_type)) => Ok($code),)*
                (Shape::Token, _) => Ok(TOKEN),
                _ => Err(unimplemented(format!("a PJRT buffer cannot hold {shape}"))),
            }
        }
    };
}

codes! {
    1 Pred  2 S8  3 S16  4 S32  5 S64  6 U8  7 U16  8 U32  9 U64
    10 F16  11 F32  12 F64  13 Bf16  14 C64  15 C128
    16 F8E5M2  17 F8E4M3Fn  18 F8E4M3B11Fnuz  19 F8E5M2Fnuz  20 F8E4M3Fnuz
    21 S4  22 U4  24 S2  25 U2  26 F8E4M3  27 F8E3M4  28 F8E8M0Fnu  29 F4E2M1Fn
}
