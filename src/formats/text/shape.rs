//! Parses shapes.

use super::NAME;
use crate::error::{Error, Result};
use crate::formats::scanner::{Alphabet, Scanner};
use crate::hlo::limits::{MAX_NESTING, too_deep};
use crate::shape::{ArrayShape, Dims, ElementType, MAX_RANK, Shape};

/// Whether a shape comes next, rather than a name or an opcode.
pub(super) fn at_shape(mut scanner: Scanner) -> bool {
    scanner.peek() == b'('
        || scanner.eat_str("b(")
        || !scanner.word(&NAME).is_empty() && scanner.peek() == b'['
}

/// An array with no layout is row-major.
pub(super) fn shape(scanner: &mut Scanner) -> Result<Shape> {
    nested_shape(scanner, 0)
}

pub(super) fn dims(scanner: &mut Scanner) -> Result<Dims> {
    scanner.list(b"{}", Scanner::integer::<usize>)
}

fn nested_shape(scanner: &mut Scanner, depth: usize) -> Result<Shape> {
    let start = scanner.offset();
    if scanner.peek() == b'(' {
        if depth == MAX_NESTING {
            return Err(scanner.locate(start, too_deep("tuples", MAX_NESTING)));
        }
        let elements: Vec<_> = scanner.list(b"()", |scanner| nested_shape(scanner, depth + 1))?;
        return Ok(Shape::Tuple(elements.into()));
    }
    // A buffer is an array that is pinned in memory, which changes no value.
    let is_buffer = scanner.eat_str("b(");
    let name = scanner.word(&NAME);
    match ElementType::from_name(name) {
        Some(element_type) if is_buffer => {
            let buffer = array(scanner, element_type, start)?;
            scanner.expect(b')').map(|()| Shape::Array(buffer))
        }
        Some(element_type) => array(scanner, element_type, start).map(Shape::Array),
        None if name == "token" && !is_buffer => {
            scanner.expect(b'[')?;
            scanner.expect(b']').map(|()| Shape::Token)
        }
        None if name.is_empty() => Err(scanner.expected("a shape")),
        None => Err(scanner.error_at(start, format!("unknown element type `{name}`"))),
    }
}

fn array(scanner: &mut Scanner, element_type: ElementType, start: usize) -> Result<ArrayShape> {
    let (mut sizes, mut dynamic) = (Dims::new(), Dims::new());
    scanner.expect(b'[')?;
    while scanner.next_item(b']', sizes.is_empty())? && sizes.len() <= MAX_RANK {
        match scanner.peek() {
            b'?' => {
                let message = "a dimension of unbounded size is not supported; give it a bound";
                return Err(scanner.locate(start, Error::unimplemented(message)));
            }
            b'<' => {
                scanner.expect_str("<=")?;
                dynamic.push(sizes.len());
            }
            _ => {}
        }
        sizes.push(scanner.integer()?);
    }
    let array = ArrayShape::new(element_type, &sizes);
    array.check_limits().map_err(|error| scanner.locate(start, error))?;
    let array = dynamic.into_iter().try_fold(array, ArrayShape::with_dynamic_dimension)?;
    match layout(scanner)? {
        Some(order) if !order.iter().copied().eq((0..sizes.len()).rev()) => {
            array.with_layout(&order).map_err(|error| scanner.locate(start, error))
        }
        _ => Ok(array),
    }
}

/// Keeps the order of dimensions. Tiles, element sizes and memory spaces mean nothing on a CPU.
fn layout(scanner: &mut Scanner) -> Result<Option<Dims>> {
    static DETAILS: Alphabet = Alphabet::with(b"(),*#+~[]");
    let mut ahead = *scanner;
    // After a signature, a brace may instead open the computation's body.
    if !(ahead.eat(b'{') && matches!(ahead.peek(), b'0'..=b'9' | b':' | b'}')) {
        return Ok(None);
    }
    *scanner = ahead;
    let mut order = Dims::new();
    while scanner.peek() != b':' {
        if !scanner.next_item(b'}', order.is_empty())? {
            return Ok(Some(order));
        }
        order.push(scanner.integer()?);
    }
    scanner.expect(b':')?;
    while !scanner.word(&DETAILS).is_empty() {}
    scanner.expect(b'}').map(|()| Some(order))
}
