//! The conventions that all calls share.
//!
//! A call takes one struct, which opens with its size as the caller compiled it. Later versions of
//! the API only append fields, so a struct is declared here up to the last field that is used.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use hlojit::{Error, ErrorKind, Result};

use crate::error::{Status, invalid};

/// How every struct of the API opens.
#[repr(C)]
pub struct Header {
    pub size: usize,
    extensions: *const c_void,
}

impl Header {
    pub const fn of<T>() -> Self {
        Self::with_extensions::<T>(ptr::null())
    }

    pub const fn with_extensions<T>(extensions: *const c_void) -> Self {
        Self { size: size_of::<T>(), extensions }
    }
}

/// The struct of a call, which opens with a [`Header`].
pub trait Arguments {
    /// Where the last field ends. As in the API, padding after it does not count.
    const SIZE: usize;
}

/// Declares the struct of a call, without its header.
macro_rules! arguments {
    ($(#[$meta:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? }) => {
        $(#[$meta])*
        #[repr(C)]
        pub struct $name {
            _header: $crate::abi::Header,
            $($field: $type,)*
        }

        impl $crate::abi::Arguments for $name {
            const SIZE: usize = {
                let ends = [$(std::mem::offset_of!($name, $field) + size_of::<$type>()),*];
                ends[ends.len() - 1]
            };
        }
    };
}
pub(crate) use arguments;

/// The struct of a call that asks an object one question. Most calls have this form.
#[repr(C)]
pub struct Query<Object, Answer> {
    _header: Header,
    pub object: Given<Object>,
    pub answer: Answer,
}

impl<Object, Answer> Arguments for Query<Object, Answer> {
    const SIZE: usize = offset_of!(Self, answer) + size_of::<Answer>();
}

impl Arguments for Header {
    const SIZE: usize = size_of::<Self>();
}

/// A pointer from the caller, who promises that it is null or valid during the call.
#[repr(transparent)]
pub struct Given<T>(*const T);

impl<T> Given<T> {
    pub fn optional(&self) -> Option<&T> {
        // SAFETY: only callers make these, and `self` is borrowed from a call's arguments.
        unsafe { self.0.as_ref() }
    }

    pub fn get(&self) -> Result<&T> {
        self.optional().ok_or_else(|| invalid("a pointer among the arguments is null"))
    }

    pub fn as_ptr(&self) -> *const T {
        self.0
    }

    /// # Safety
    ///
    /// `self` must be borrowed from a call's arguments, and point to `length` elements.
    pub unsafe fn with_length(&self, length: usize) -> Result<&[T]> {
        if length == 0 {
            return Ok(&[]);
        }
        self.get()?;
        // SAFETY: the pointer is not null, and the caller promises the length.
        Ok(unsafe { std::slice::from_raw_parts(self.0, length) })
    }
}

/// A pointer and a length from the caller, who promises that they are valid during the call.
#[repr(C)]
pub struct GivenSlice<T>(Given<T>, usize);

impl<T> GivenSlice<T> {
    pub const EMPTY: Self = Self(Given(ptr::null()), 0);

    pub fn get(&self) -> Result<&[T]> {
        // SAFETY: only callers make these.
        unsafe { self.0.with_length(self.1) }
    }
}

/// A pointer and a length for the caller, valid as long as the object that was asked.
#[repr(C)]
pub struct Lent<T>(pub *const T, pub usize);

impl<T> Lent<T> {
    pub const EMPTY: Self = Self::new(&[]);

    pub const fn new(elements: &[T]) -> Self {
        Self(elements.as_ptr(), elements.len())
    }
}

pub const fn text(text: &str) -> Lent<u8> {
    Lent::new(text.as_bytes())
}

/// Like [`Lent`], for the calls that put the length first.
#[repr(C)]
pub struct Listed<T>(usize, *const T);

impl<T> Listed<T> {
    pub const fn new(elements: &[T]) -> Self {
        Self(elements.len(), elements.as_ptr())
    }
}

/// A list for the caller, its owner and the owner's deleter.
#[repr(C)]
pub struct Owned(Lent<u8>, *mut Vec<u8>, extern "C" fn(Option<Box<Vec<u8>>>));

impl Owned {
    /// Of any type of element. jaxlib calls the deleter even so.
    pub fn empty() -> Self {
        Self(Lent(ptr::dangling::<u64>().cast(), 0), ptr::null_mut(), Self::delete)
    }

    pub fn new(contents: impl Into<Vec<u8>>) -> Self {
        let owner = Box::new(contents.into());
        Self(Lent::new(&owner), Box::into_raw(owner), Self::delete)
    }

    #[expect(clippy::box_collection, reason = "the caller holds a thin pointer")]
    extern "C" fn delete(_: Option<Box<Vec<u8>>>) {}
}

/// `PJRT_NamedValue`: an option or an attribute.
#[repr(C)]
pub struct NamedValue<Name = GivenSlice<u8>> {
    _header: Header,
    pub name: Name,
    kind: c_int,
    value: Value,
    length: usize,
}

#[repr(C)]
union Value {
    text: *const u8,
    integer: i64,
    integers: *const i64,
    float: f32,
    flag: u8,
}

const TEXT: c_int = 0;
const INTEGER: c_int = 1;
const INTEGERS: c_int = 2;
const FLOAT: c_int = 3;
const FLAG: c_int = 4;

pub type Attribute = NamedValue<Lent<u8>>;

// SAFETY: its constructors take static data.
unsafe impl Sync for Attribute {}
// SAFETY: as above.
unsafe impl Send for Attribute {}

impl Attribute {
    pub const fn float(name: &'static str, float: f32) -> Self {
        let value = Value { float };
        Self { _header: Header::of::<Self>(), name: text(name), kind: FLOAT, value, length: 1 }
    }

    pub const fn integers(name: &'static str, integers: &'static [i64]) -> Self {
        let (value, length) = (Value { integers: integers.as_ptr() }, integers.len());
        Self { _header: Header::of::<Self>(), name: text(name), kind: INTEGERS, value, length }
    }
}

impl NamedValue {
    /// A string, an integer or a flag as text, since an environment variable gives only strings.
    pub fn to_text(&self) -> Result<String> {
        // SAFETY: only callers make these, and the kind says which field they set.
        unsafe {
            Ok(match self.kind {
                TEXT => {
                    String::from_utf8_lossy(Given(self.value.text).with_length(self.length)?).into()
                }
                INTEGER => self.value.integer.to_string(),
                FLAG => (self.value.flag != 0).to_string(),
                _ => return Err(invalid("it must be a string, an integer or a flag")),
            })
        }
    }
}

/// Checks the size of a struct from the caller.
///
/// # Safety
///
/// `arguments` must be null, or point to a struct of the size that it states.
pub unsafe fn check_size<A: Arguments>(name: &str, arguments: *const A) -> Result<()> {
    // SAFETY: the caller promises at least the size field.
    match unsafe { arguments.cast::<usize>().as_ref() } {
        Some(&size) if size >= A::SIZE => Ok(()),
        Some(size) => {
            Err(invalid(format!("{name}: struct_size is {size}, but must be at least {}", A::SIZE)))
        }
        None => Err(invalid(format!("{name}: the struct is null"))),
    }
}

/// Runs a call. No panic gets past this.
///
/// # Safety
///
/// `arguments` must be null or the call's struct, filled in as the API demands.
#[inline]
pub unsafe fn call<A: Arguments>(
    name: &str,
    arguments: *mut c_void,
    body: impl FnOnce(&mut A) -> Result<()>,
) -> *mut Status {
    // SAFETY: the caller promises the struct, and its size is checked before it is used.
    let run = || unsafe {
        check_size::<A>(name, arguments.cast())?;
        body(&mut *arguments.cast())
    };
    let outcome = catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Error::new(ErrorKind::Internal, format!("{name} panicked: {message}")))
    });
    outcome.map_or_else(Status::give, |()| ptr::null_mut())
}

/// The body of a call that has the form of a [`Query`].
pub fn query<Object, Answer>(
    ask: impl FnOnce(&Object) -> Result<Answer>,
) -> impl FnOnce(&mut Query<Object, Answer>) -> Result<()> {
    |arguments| {
        arguments.answer = ask(arguments.object.get()?)?;
        Ok(())
    }
}

/// The body of a query that cannot fail.
pub fn property<Object, Answer>(
    get: impl FnOnce(&Object) -> Answer,
) -> impl FnOnce(&mut Query<Object, Answer>) -> Result<()> {
    query(|object| Ok(get(object)))
}

/// The body of a query that has the same answer for every object.
pub fn constant<Answer>(answer: Answer) -> impl FnOnce(&mut Query<(), Answer>) -> Result<()> {
    |arguments| {
        arguments.answer = answer;
        Ok(())
    }
}

/// Hands an object to the caller, who gives it back to [`destroy`].
pub fn give<Object>(object: Object) -> *const Object {
    Box::into_raw(Box::new(object))
}

/// The body of a call that frees an object, or does nothing for null.
pub fn destroy<Object>(arguments: &mut Query<Object, ()>) -> Result<()> {
    if !arguments.object.0.is_null() {
        // SAFETY: the object came from `give`, and the API lets the caller destroy it once.
        drop(unsafe { Box::from_raw(arguments.object.0.cast_mut()) });
    }
    Ok(())
}
