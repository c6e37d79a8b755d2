//! `XLA_FFI_DataType`, whose numbers are not those of `PJRT_Buffer_Type`.

use std::ffi::c_int;

use hlojit::ElementType::{self, *};
use hlojit::Result;

use crate::error::unimplemented;

pub const TOKEN: c_int = 17;

/// XLA packs types of under 8 bits, and hlojit does not, so a handler would misread them.
#[rustfmt::skip]
const CODES: [(c_int, ElementType); 23] = [
    (1, Pred), (2, S8), (3, S16), (4, S32), (5, S64), (6, U8), (7, U16), (8, U32), (9, U64),
    (10, F16), (11, F32), (12, F64), (15, C64), (16, Bf16), (18, C128),
    (19, F8E5M2), (20, F8E4M3Fn), (23, F8E4M3B11Fnuz), (24, F8E5M2Fnuz), (25, F8E4M3Fnuz),
    (28, F8E4M3), (29, F8E3M4), (33, F8E8M0Fnu),
];

pub fn code_of(element_type: ElementType) -> Result<c_int> {
    match CODES.iter().find(|entry| entry.1 == element_type) {
        Some(&(code, _)) => Ok(code),
        None => Err(unimplemented(format!("a C++ handler cannot take arrays of {element_type}"))),
    }
}
