//! One array on the host.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytemuck::Pod;

use super::{NarrowFloat, NativeType};
use crate::error::{Error, Result, ensure};
use crate::shape::{ArrayShape, ElementType};

/// An array on the host, with its elements in row-major order whatever a module's layouts say.
///
/// Clones share their memory until one is changed. Equality compares bits.
#[derive(Clone)]
pub struct ArrayLiteral {
    shape: ArrayShape,
    /// Words rather than bytes, so that every element type is aligned.
    words: Arc<Vec<u64>>,
}

impl ArrayLiteral {
    /// An array with all bits clear.
    pub fn zeros(element_type: ElementType, dims: &[usize]) -> Result<Self> {
        let shape = ArrayShape::new(element_type, dims);
        shape.check_limits()?;
        let words = bytemuck::try_zeroed_vec(shape.byte_size().div_ceil(8)).map_err(|()| {
            let bytes = shape.byte_size();
            Error::resource_exhausted(format!("cannot allocate {bytes} bytes for {shape}"))
        })?;
        Ok(Self { shape, words: Arc::new(words) })
    }

    /// Copies elements in row-major order.
    pub fn from_slice<T: NativeType>(dims: &[usize], elements: &[T]) -> Result<Self> {
        Self::from_bytes(T::ELEMENT_TYPE, dims, bytemuck::cast_slice(elements))
    }

    /// Copies elements in row-major order, each as a buffer holds it.
    ///
    /// Any `pred` byte but zero is true, and a type of under 8 bits takes the low bits of a byte.
    pub fn from_bytes(element_type: ElementType, dims: &[usize], bytes: &[u8]) -> Result<Self> {
        let shape = ArrayShape::new(element_type, dims);
        let (needed, given) = (shape.byte_size(), bytes.len());
        ensure!(needed == given, "{shape} takes {needed} bytes, but {given} were given");
        let mut array = Self::zeros(element_type, dims)?;
        let target = array.bytes_mut();
        target.copy_from_slice(bytes);
        element_type.canonicalize(target);
        Ok(array)
    }

    /// An array of one element and no dimensions.
    pub fn scalar<T: NativeType>(value: T) -> Self {
        Self::from_element(T::ELEMENT_TYPE, bytemuck::bytes_of(&value))
    }

    /// A scalar from the first bytes of `bytes`.
    pub(crate) fn from_element(element_type: ElementType, bytes: &[u8]) -> Self {
        let size = element_type.byte_size();
        let mut words = vec![0u64; size.div_ceil(8)];
        bytemuck::cast_slice_mut(&mut words)[..size].copy_from_slice(&bytes[..size]);
        Self { shape: ArrayShape::scalar(element_type), words: Arc::new(words) }
    }

    /// A scalar of any type. Floats round, and integers saturate.
    pub(crate) fn scalar_from_f64(element_type: ElementType, value: f64) -> Self {
        let bits = match (element_type, NarrowFloat::of(element_type)) {
            (_, Some(format)) => format.encode(value).into(),
            (ElementType::F32 | ElementType::C64, _) => (value as f32).to_bits().into(),
            (ElementType::F64 | ElementType::C128, _) => value.to_bits().into(),
            (ElementType::Pred, _) => (value != 0.0).into(),
            (integer, _) => {
                let codes = 1i128 << integer.bits();
                let least = if integer.is_signed_integer() { -codes / 2 } else { 0 };
                ((value as i128).clamp(least, least + codes - 1) & (codes - 1)) as u128
            }
        };
        Self::from_element(element_type, &u128::to_le_bytes(bits))
    }

    /// The array's shape, which is static and row-major.
    pub fn shape(&self) -> &ArrayShape {
        &self.shape
    }

    /// The type of the elements.
    pub fn element_type(&self) -> ElementType {
        self.shape.element_type()
    }

    /// The size of each dimension.
    pub fn dims(&self) -> &[usize] {
        self.shape.dims()
    }

    /// The elements, if `T` is their type.
    pub fn as_slice<T: NativeType>(&self) -> Result<&[T]> {
        let (shape, wanted) = (&self.shape, T::ELEMENT_TYPE);
        ensure!(self.element_type() == wanted, "cannot read {shape} as {wanted}");
        bytemuck::checked::try_cast_slice(self.bytes())
            .map_err(|error| Error::internal(format!("{shape} holds invalid elements: {error}")))
    }

    /// The elements, as a row-major buffer holds them.
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.shape.byte_size()]
    }

    /// Copies the elements first if they are shared.
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(Arc::make_mut(&mut self.words).as_mut_slice())
            [..self.shape.byte_size()]
    }

    /// Like [`Self::bytes_mut`], but fails if there is no memory for the copy.
    pub(crate) fn try_bytes_mut(&mut self) -> Result<&mut [u8]> {
        if Arc::strong_count(&self.words) > 1 {
            let mut copy = Self::zeros(self.element_type(), self.dims())?;
            copy.bytes_mut().copy_from_slice(self.bytes());
            *self = copy;
        }
        Ok(self.bytes_mut())
    }

    /// The elements as any type whose size divides theirs.
    pub(crate) fn raw<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self.bytes())
    }

    pub(crate) fn raw_mut<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self.bytes_mut())
    }

    pub(crate) fn element_bytes(&self, index: usize) -> &[u8] {
        let size = self.element_type().byte_size();
        &self.bytes()[index * size..][..size]
    }

    /// The same bytes under another shape of the same size.
    pub(crate) fn reinterpreted(self, element_type: ElementType, dims: &[usize]) -> Self {
        let shape = ArrayShape::new(element_type, dims);
        assert_eq!(shape.byte_size(), self.shape.byte_size());
        Self { shape, words: self.words }
    }

    /// Whether there is an element, and all have its bits.
    pub(crate) fn is_splat(&self) -> bool {
        let (bytes, size) = (self.bytes(), self.element_type().byte_size());
        !bytes.is_empty() && bytes[size..] == bytes[..bytes.len() - size]
    }

    /// One element of an integer or `pred` array.
    pub(crate) fn integer_at(&self, index: usize) -> Option<i128> {
        let ty = self.element_type();
        let unused = 128 - ty.bits();
        let bits = self.bits_at(index) << unused;
        match ty {
            _ if ty.is_signed_integer() => Some(bits as i128 >> unused),
            _ if ty.is_float() || ty.is_complex() => None,
            _ => Some((bits >> unused) as i128),
        }
    }

    /// One element of any real array, rounded if it is a large integer.
    pub(crate) fn real_at(&self, index: usize) -> Option<f64> {
        let bits = self.bits_at(index);
        match (self.element_type(), NarrowFloat::of(self.element_type())) {
            (_, Some(format)) => Some(format.decode(bits as u32)),
            (ElementType::F32, _) => Some(f32::from_bits(bits as u32).into()),
            (ElementType::F64, _) => Some(f64::from_bits(bits as u64)),
            _ => self.integer_at(index).map(|integer| integer as f64),
        }
    }

    fn bits_at(&self, index: usize) -> u128 {
        self.element_bytes(index).iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte))
    }
}

impl PartialEq for ArrayLiteral {
    fn eq(&self, other: &Self) -> bool {
        self.shape == other.shape
            && (Arc::ptr_eq(&self.words, &other.words) || self.bytes() == other.bytes())
    }
}

impl Eq for ArrayLiteral {}

impl Hash for ArrayLiteral {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.shape.hash(state);
        // A sample is enough, and keeps the cost of a table of large constants small.
        let step = self.words.len() / 64 + 1;
        self.words.iter().step_by(step).for_each(|word| word.hash(state));
    }
}

impl fmt::Debug for ArrayLiteral {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 32;
        let parts = self.shape.byte_size() / self.element_type().real_type().byte_size();
        let reals = self.clone().reinterpreted(self.element_type().real_type(), &[parts]);
        write!(f, "{} ", self.shape)?;
        let mut list = f.debug_list();
        list.entries((0..parts.min(SHOWN)).filter_map(|index| reals.real_at(index)));
        if parts > SHOWN { list.finish_non_exhaustive() } else { list.finish() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_clone_leaves_the_original_alone() {
        let original = ArrayLiteral::from_slice(&[3], &[1i16, 2, 3]).unwrap();
        let mut changed = original.clone();
        changed.raw_mut::<i16>()[1] = -7;
        assert_eq!(original.as_slice::<i16>().unwrap(), [1, 2, 3]);
        assert_eq!(changed.integer_at(1), Some(-7));
        assert!(original.as_slice::<u16>().is_err());
    }

    #[test]
    fn small_types_keep_only_their_bits() {
        let array = ArrayLiteral::from_bytes(ElementType::S4, &[2], &[0xff, 0x17]).unwrap();
        assert_eq!(array.bytes(), [0x0f, 0x07]);
        assert_eq!(array.integer_at(0), Some(-1));
        assert_eq!(ArrayLiteral::scalar_from_f64(ElementType::S4, -100.0).bytes(), [0x08]);
        let flags = ArrayLiteral::from_bytes(ElementType::Pred, &[2], &[0, 9]).unwrap();
        assert_eq!(flags.as_slice::<bool>().unwrap(), [false, true]);
    }
}
