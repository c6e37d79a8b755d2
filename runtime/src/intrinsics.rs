//! Shorthand for code that is written in vector instructions.

/// Defines functions that consist of intrinsics.
macro_rules! methods {
    ($(fn $name:ident($($parameters:tt)*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, reason = "some bodies call nothing")]
        unsafe fn $name($($parameters)*) $(-> $result)? {
            // SAFETY: the caller vouches for the processor and for the pointers.
            unsafe { $body }
        }
    )*};
}

pub(crate) use methods;
