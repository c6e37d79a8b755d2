//! Showing an array to a person, in the manner of NumPy.

use std::fmt;

use super::ArrayLiteral;
use crate::shape::ElementType;

/// An array with more elements than this shows only its edges.
const THRESHOLD: usize = 1000;
const EDGE_ITEMS: usize = 3;
const LINE_WIDTH: usize = 75;

/// Writes nested brackets, with `...` for the middle of each long dimension of a large array.
impl fmt::Display for ArrayLiteral {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.shape().element_count() == 0 {
            return f.write_str("[]");
        }
        let real_type = self.element_type().real_type();
        let parts = self.bytes().len() / real_type.byte_size();
        let mut printer = Printer {
            array: self,
            reals: self.clone().reinterpreted(real_type, &[parts]),
            width: 0,
        };
        printer.width = printer.widest(0, 0);
        printer.write(f, 0, 0)
    }
}

struct Printer<'a> {
    array: &'a ArrayLiteral,
    /// The same bytes, with each complex number as two reals.
    reals: ArrayLiteral,
    width: usize,
}

impl Printer<'_> {
    /// The positions shown along `dimension`, with `None` for the gap.
    fn shown(&self, dimension: usize) -> Vec<Option<usize>> {
        let size = self.array.dims()[dimension];
        if self.array.shape().element_count() <= THRESHOLD || size <= 2 * EDGE_ITEMS {
            return (0..size).map(Some).collect();
        }
        let end = (size - EDGE_ITEMS..size).map(Some);
        (0..EDGE_ITEMS).map(Some).chain([None]).chain(end).collect()
    }

    /// `block` numbers the subarrays that start at `dimension`, in row-major order.
    fn widest(&self, dimension: usize, block: usize) -> usize {
        let Some(size) = self.array.dims().get(dimension) else { return self.element(block).len() };
        let positions = self.shown(dimension).into_iter().flatten();
        positions
            .map(|position| self.widest(dimension + 1, block * size + position))
            .max()
            .unwrap_or(0)
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, dimension: usize, block: usize) -> fmt::Result {
        let rank = self.array.dims().len();
        let Some(size) = self.array.dims().get(dimension) else {
            return write!(f, "{:>1$}", self.element(block), self.width);
        };
        let per_line = (LINE_WIDTH.saturating_sub(rank) / (self.width + 1)).max(1);
        f.write_str("[")?;
        for (count, position) in self.shown(dimension).into_iter().enumerate() {
            let line_breaks = (rank - dimension - 1).max(usize::from(count % per_line == 0));
            match (count, line_breaks) {
                (0, _) => {}
                (_, 0) => f.write_str(" ")?,
                _ => write!(f, "{}{}", "\n".repeat(line_breaks), " ".repeat(dimension + 1))?,
            }
            match position {
                Some(position) => self.write(f, dimension + 1, block * size + position)?,
                None => f.write_str("...")?,
            }
        }
        f.write_str("]")
    }

    fn element(&self, index: usize) -> String {
        if !self.array.element_type().is_complex() {
            return self.real(index);
        }
        let (real, imaginary) = (self.real(2 * index), self.real(2 * index + 1));
        format!("{real}{}{imaginary}j", if imaginary.starts_with('-') { "" } else { "+" })
    }

    fn real(&self, index: usize) -> String {
        match (self.reals.element_type(), self.reals.integer_at(index), self.reals.real_at(index)) {
            (ElementType::Pred, Some(flag), _) => (flag != 0).to_string(),
            (_, Some(integer), _) => integer.to_string(),
            (ElementType::F64, _, Some(real)) => format!("{real:?}"),
            (.., real) => format!("{:?}", real.unwrap_or(f64::NAN) as f32),
        }
    }
}

#[cfg(test)]
mod tests {
    use num_complex::Complex32;

    use super::*;

    #[test]
    fn small_arrays_are_whole_and_aligned() {
        let cube = ArrayLiteral::from_slice(&[2, 2, 2], &[1i8, -2, 3, 4, 5, 6, 7, 8]).unwrap();
        assert_eq!(cube.to_string(), "[[[ 1 -2]\n  [ 3  4]]\n\n [[ 5  6]\n  [ 7  8]]]");
        assert_eq!(ArrayLiteral::scalar(Complex32::new(0.1, -2.0)).to_string(), "0.1-2.0j");
        assert_eq!(ArrayLiteral::zeros(ElementType::Pred, &[9, 0]).unwrap().to_string(), "[]");
    }

    #[test]
    fn large_arrays_show_their_edges() {
        let long = ArrayLiteral::from_slice(&[1001], &Vec::from_iter(0..1001u16)).unwrap();
        assert_eq!(long.to_string(), "[   0    1    2 ...  998  999 1000]");
        let wrapped = ArrayLiteral::zeros(ElementType::F64, &[100]).unwrap().to_string();
        assert!(wrapped.lines().all(|line| line.len() <= LINE_WIDTH), "{wrapped}");
    }
}
