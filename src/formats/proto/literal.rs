//! Shapes and literals on the wire.
//!
//! `LiteralProto` has a field for each element type, so a table serves it better than a struct.

use prost::Message;
use prost::encoding::{self, DecodeContext, WireType};

use super::messages::{LayoutProto, ShapeProto};
use super::{decode, malformed, numbers, sizes};
use crate::error::{Error, Result, ensure};
use crate::hlo::limits::{MAX_NESTING, too_deep};
use crate::literal::{ArrayLiteral, Literal};
use crate::shape::{ArrayShape, Dims, ElementType, Shape};

const TUPLE: u32 = 13;
/// An array that is pinned in memory, which changes no value.
const BUFFER: u32 = 34;
const TOKEN: u32 = 17;
const SHAPE_FIELD: u32 = 1;
const TUPLE_FIELD: u32 = 10;
const DYNAMIC_SIZES_FIELD: u32 = 34;

/// A type's number in `PrimitiveType`, and its field in `LiteralProto`.
fn wire_numbers(element_type: ElementType) -> (u32, u32) {
    use ElementType::*;
    match element_type {
        Pred => (1, 2),
        S2 => (26, 26),
        S4 => (21, 21),
        S8 => (2, 15),
        S16 => (3, 17),
        S32 => (4, 4),
        S64 => (5, 5),
        U2 => (27, 27),
        U4 => (22, 22),
        U8 => (6, 3),
        U16 => (7, 16),
        U32 => (8, 6),
        U64 => (9, 7),
        F4E2M1Fn => (32, 32),
        F8E3M4 => (29, 29),
        F8E4M3 => (28, 28),
        F8E4M3Fn => (20, 20),
        F8E4M3Fnuz => (25, 25),
        F8E4M3B11Fnuz => (23, 23),
        F8E5M2 => (19, 19),
        F8E5M2Fnuz => (24, 24),
        F8E8M0Fnu => (33, 33),
        F16 => (10, 11),
        Bf16 => (16, 13),
        F32 => (11, 8),
        F64 => (12, 9),
        C64 => (15, 12),
        C128 => (18, 18),
    }
}

/// The other types are on the wire just as they are in memory.
fn uses_varints(element_type: ElementType) -> bool {
    element_type.is_integer() && element_type.bits() >= 32
}

pub(super) fn encode_shape(shape: &Shape) -> ShapeProto {
    match shape {
        Shape::Token => ShapeProto { element_type: TOKEN, ..ShapeProto::default() },
        Shape::Tuple(elements) => {
            let tuple_shapes = elements.iter().map(encode_shape).collect();
            ShapeProto { element_type: TUPLE, tuple_shapes, ..ShapeProto::default() }
        }
        Shape::Array(array) => ShapeProto {
            element_type: wire_numbers(array.element_type()).0,
            dimensions: numbers(array.dims()),
            tuple_shapes: Vec::new(),
            layout: Some(LayoutProto { minor_to_major: numbers(&array.minor_to_major()) }),
            is_dynamic_dimension: (0..array.rank())
                .map(|d| array.is_dynamic_dimension(d))
                .collect(),
        },
    }
}

/// The decoder's own limit on nesting bounds this recursion.
pub(super) fn decode_shape(proto: &ShapeProto) -> Result<Shape> {
    let number = proto.element_type;
    let Some(&element_type) = ElementType::ALL.iter().find(|&&ty| wire_numbers(ty).0 == number)
    else {
        return match number {
            TOKEN => Ok(Shape::Token),
            BUFFER if proto.tuple_shapes.len() == 1 => decode_shape(&proto.tuple_shapes[0]),
            TUPLE => {
                proto.tuple_shapes.iter().map(decode_shape).collect::<Result<_>>().map(Shape::Tuple)
            }
            _ => Err(Error::unimplemented(format!("element type {number} is not supported"))),
        };
    };
    ensure!(
        proto.dimensions.iter().all(|&size| size as i64 >= 0),
        "a dimension of negative or unbounded size is not supported"
    );
    let mut array = ArrayShape::new(element_type, &sizes::<Dims>(&proto.dimensions));
    array.check_limits()?;
    for (dimension, _) in
        proto.is_dynamic_dimension.iter().enumerate().filter(|(_, is_set)| **is_set)
    {
        array = array.with_dynamic_dimension(dimension)?;
    }
    if let Some(layout) = proto.layout.as_ref().filter(|layout| !layout.minor_to_major.is_empty()) {
        array = array.with_layout(&sizes::<Dims>(&layout.minor_to_major))?;
    }
    Ok(array.into())
}

/// The elements are stored in the layouts of `shape`, which must be compatible with the literal.
pub(super) fn encode_literal(literal: &Literal, shape: &Shape) -> Vec<u8> {
    let mut out = Vec::new();
    let mut field = |number, bytes: &[u8]| {
        encoding::encode_key(number, WireType::LengthDelimited, &mut out);
        encoding::encode_varint(bytes.len() as u64, &mut out);
        out.extend_from_slice(bytes);
    };
    field(SHAPE_FIELD, &encode_shape(shape).encode_to_vec());
    match (literal, shape) {
        (Literal::Tuple(elements), Shape::Tuple(shapes)) => {
            for (element, shape) in elements.iter().zip(shapes.iter()) {
                field(TUPLE_FIELD, &encode_literal(element, shape));
            }
        }
        (Literal::Array(array), Shape::Array(shape)) => {
            let ty = shape.element_type();
            let mut stored = array.clone();
            if !shape.is_row_major() {
                let size = ty.byte_size();
                for (element, offset) in
                    array.bytes().chunks_exact(size).zip(offsets(shape.dims(), shape))
                {
                    stored.bytes_mut()[offset * size..][..size].copy_from_slice(element);
                }
            }
            let mut packed = Vec::new();
            if uses_varints(ty) {
                let values =
                    (0..shape.element_count()).filter_map(|index| stored.integer_at(index));
                values.for_each(|value| encoding::encode_varint(value as u64, &mut packed));
            }
            field(wire_numbers(ty).1, if uses_varints(ty) { &packed } else { stored.bytes() });
        }
        _ => {}
    }
    out
}

/// Where a buffer of `shape` holds each element of a corner of size `dims`, in row-major order.
fn offsets(dims: &[usize], shape: &ArrayShape) -> impl Iterator<Item = usize> {
    let strides = shape.strides();
    (0..dims.iter().product()).map(move |index: usize| {
        let step = |(rest, offset), (size, stride)| (rest / size, offset + rest % size * stride);
        dims.iter().zip(&strides).rfold((index, 0), step).1
    })
}

pub(super) fn decode_literal(bytes: &[u8]) -> Result<Literal> {
    decode_nested(bytes, 0)
}

/// The contents of each occurrence of a field. A number that is not packed counts as a pack of one.
fn occurrences(mut message: &[u8], wanted: u32) -> Result<Vec<&[u8]>> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let (number, wire_type) = encoding::decode_key(&mut message).map_err(malformed)?;
        let start = message;
        encoding::skip_field(wire_type, number, &mut message, DecodeContext::default())
            .map_err(malformed)?;
        let mut contents = &start[..start.len() - message.len()];
        if wire_type == WireType::LengthDelimited {
            encoding::decode_varint(&mut contents).map_err(malformed)?;
        }
        found.extend((number == wanted).then_some(contents));
    }
    Ok(found)
}

/// Unpacks varints into little-endian integers of `width` bytes.
fn unpack(packs: Vec<&[u8]>, width: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for mut pack in packs {
        while !pack.is_empty() {
            bytes.extend(
                &encoding::decode_varint(&mut pack).map_err(malformed)?.to_le_bytes()[..width],
            );
        }
    }
    Ok(bytes)
}

fn decode_nested(message: &[u8], depth: usize) -> Result<Literal> {
    let shape = match decode_shape(&decode(&occurrences(message, SHAPE_FIELD)?.concat()[..])?)? {
        Shape::Token => return Ok(Literal::Token),
        Shape::Tuple(_) if depth == MAX_NESTING => return Err(too_deep("tuples", MAX_NESTING)),
        Shape::Tuple(shapes) => {
            let elements = occurrences(message, TUPLE_FIELD)?;
            ensure!(elements.len() == shapes.len(), "a tuple literal lacks its elements");
            let elements = elements.into_iter().map(|element| decode_nested(element, depth + 1));
            return elements.collect::<Result<_>>().map(Literal::Tuple);
        }
        Shape::Array(shape) => shape,
    };
    let ty = shape.element_type();
    let packs = occurrences(message, wire_numbers(ty).1)?;
    let bytes = if uses_varints(ty) { unpack(packs, ty.byte_size())? } else { packs.concat() };
    let stored = ArrayLiteral::from_bytes(ty, shape.dims(), &bytes)?;
    let live = unpack(occurrences(message, DYNAMIC_SIZES_FIELD)?, 4)?;
    let mut dims = Dims::from_slice(shape.dims());
    for (dimension, &live) in live.as_chunks().0.iter().enumerate() {
        if shape.is_dynamic_dimension(dimension) {
            dims[dimension] = dims[dimension].min(u32::from_le_bytes(live) as usize);
        }
    }
    if shape.is_row_major() && &dims[..] == shape.dims() {
        return Ok(stored.into());
    }
    let mut logical = ArrayLiteral::zeros(ty, &dims)?;
    for (slot, offset) in
        logical.bytes_mut().chunks_exact_mut(ty.byte_size()).zip(offsets(&dims, &shape))
    {
        slot.copy_from_slice(stored.element_bytes(offset));
    }
    Ok(logical.into())
}
