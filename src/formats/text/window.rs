//! Parses the attributes that have little languages of their own.

use super::NAME;
use crate::error::Result;
use crate::formats::replica_groups::{self, AxisPart};
use crate::formats::scanner::{Alphabet, Scanner};
use crate::hlo::{ConvolutionDimensions, PadDimension, SliceDimension, WindowDimension};
use crate::shape::{Dims, MAX_RANK};

/// Items with an `x` between them, as in `2x3`.
fn crossed<T>(
    scanner: &mut Scanner,
    mut item: impl FnMut(&mut Scanner) -> Result<T>,
) -> Result<Vec<T>> {
    let mut items = vec![item(scanner)?];
    while scanner.eat_adjacent(b'x') {
        items.push(item(scanner)?);
    }
    Ok(items)
}

/// `low_high_interior`, where the last is optional. A scalar's padding is empty.
pub(super) fn padding(scanner: &mut Scanner) -> Result<Vec<PadDimension>> {
    if !matches!(scanner.peek(), b'0'..=b'9' | b'-') {
        return Ok(Vec::new());
    }
    crossed(scanner, |scanner| {
        let low = scanner.integer()?;
        scanner.expect(b'_')?;
        let high = scanner.integer()?;
        let interior = if scanner.eat_adjacent(b'_') { scanner.integer()? } else { 0 };
        Ok(PadDimension { low, high, interior })
    })
}

pub(super) fn slice(scanner: &mut Scanner) -> Result<Vec<SliceDimension>> {
    scanner.list(b"{}", |scanner| {
        scanner.expect(b'[')?;
        let start = scanner.integer()?;
        scanner.expect(b':')?;
        let limit = scanner.integer()?;
        let stride = if scanner.eat(b':') { scanner.integer()? } else { 1 };
        scanner.expect(b']').map(|()| SliceDimension { start, limit, stride })
    })
}

pub(super) fn window(scanner: &mut Scanner) -> Result<Vec<WindowDimension>> {
    let open = scanner.offset();
    scanner.expect(b'{')?;
    let (mut window, mut has_size) = (Vec::new(), false);
    while !scanner.eat(b'}') {
        let start = scanner.offset();
        let field = scanner.word(&NAME);
        scanner.expect(b'=')?;
        let (pads, values) = match field {
            "pad" => (padding(scanner)?, Vec::new()),
            _ => (Vec::new(), crossed(scanner, |scanner| scanner.integer::<usize>())?),
        };
        let rank = pads.len() + values.len();
        if window.is_empty() {
            window = vec![WindowDimension::of_size(1); rank];
        }
        if rank != window.len() || pads.iter().any(|pad| pad.interior != 0) {
            return Err(scanner.error_at(start, format!("`{field}` does not fit the window")));
        }
        for (dimension, pad) in window.iter_mut().zip(pads) {
            (dimension.padding_low, dimension.padding_high) = (pad.low, pad.high);
        }
        for (dimension, value) in window.iter_mut().zip(values) {
            match field {
                "size" => (dimension.size, has_size) = (value, true),
                "stride" => dimension.stride = value,
                "lhs_dilate" => dimension.base_dilation = value,
                "rhs_dilate" => dimension.window_dilation = value,
                "rhs_reversal" => dimension.reversed = value != 0,
                _ => return Err(scanner.error_at(start, format!("a window has no `{field}`"))),
            }
        }
    }
    if !has_size && !window.is_empty() {
        return Err(scanner.error_at(open, "this window has no `size`"));
    }
    Ok(window)
}

/// `b01f_01io->b01f`.
pub(super) fn dimension_labels(scanner: &mut Scanner) -> Result<ConvolutionDimensions> {
    static LABELS: Alphabet = Alphabet::with(b"->?");
    let start = scanner.offset();
    let parsed = ConvolutionDimensions::from_labels(scanner.word(&LABELS));
    parsed.ok_or_else(|| scanner.error_at(start, "expected labels such as `b01f_01io->b01f`"))
}

/// Lists, an iota or a mesh.
pub(super) fn groups(scanner: &mut Scanner) -> Result<Vec<Vec<usize>>> {
    let start = scanner.offset();
    let groups = match scanner.peek() {
        b'{' => {
            return scanner.list(b"{}", |scanner| scanner.list(b"{}", Scanner::integer::<usize>));
        }
        b'[' => {
            let counts: Dims = scanner.list(b"[]", Scanner::integer::<usize>)?;
            let Ok(counts) = counts[..].try_into() else {
                return Err(scanner.error_at(start, "expected a number of groups and their size"));
            };
            scanner.expect_str("<=")?;
            let (dims, permutation) = iota(scanner)?;
            replica_groups::from_iota(counts, &dims, &permutation)
        }
        _ => return mesh_groups(scanner),
    };
    groups.map_err(|error| scanner.locate(start, error))
}

/// `[2,4]T(1,0)`.
fn iota(scanner: &mut Scanner) -> Result<(Dims, Dims)> {
    let dims = scanner.list(b"[]", Scanner::integer::<usize>)?;
    let transposed = scanner.eat_adjacent(b'T');
    Ok((
        dims,
        if transposed { scanner.list(b"()", Scanner::integer::<usize>)? } else { Dims::new() },
    ))
}

/// `mesh['x'=2,'y'=4], device_ids=(...) {'x','y':(1)2}`.
fn mesh_groups<'a>(scanner: &mut Scanner<'a>) -> Result<Vec<Vec<usize>>> {
    let axis_name = |scanner: &mut Scanner<'a>| match scanner.peek() {
        b'\'' | b'"' => scanner.raw_string(),
        _ => Ok(scanner.word(&NAME)),
    };
    let start = scanner.offset();
    scanner.eat(b'@');
    scanner.expect_str("mesh")?;
    let (names, sizes): (Vec<_>, Vec<usize>) = scanner.list(b"[]", |scanner| {
        let name = axis_name(scanner)?;
        scanner.expect(b'=')?;
        Ok((name, scanner.integer::<usize>()?))
    })?;
    let mut devices = Vec::new();
    if scanner.eat(b',') {
        scanner.expect_str("device_ids")?;
        scanner.expect(b'=')?;
        let mut inside = *scanner;
        if inside.eat(b'(') && inside.peek() == b'[' {
            *scanner = inside;
            let (dims, permutation) = iota(scanner)?;
            devices = replica_groups::transposed_iota(&dims, &permutation)
                .map_err(|error| scanner.locate(start, error))?;
            scanner.expect(b')')?;
        } else {
            devices = scanner.list(b"()", Scanner::integer::<usize>)?;
        }
    }
    let parts: Vec<_> = scanner.list(b"{}", |scanner| {
        let (place, name) = (scanner.offset(), axis_name(scanner)?);
        let Some(axis) = names.iter().take(MAX_RANK).position(|&known| known == name) else {
            return Err(scanner.error_at(place, format!("the mesh has no axis `{name}`")));
        };
        let mut factor = None;
        if scanner.eat(b':') {
            scanner.expect(b'(')?;
            let pre_size = scanner.integer()?;
            scanner.expect(b')')?;
            factor = Some((pre_size, scanner.integer()?));
        }
        Ok(AxisPart { axis, factor })
    })?;
    replica_groups::from_mesh(&sizes, &devices, &parts)
        .map_err(|error| scanner.locate(start, error))
}
