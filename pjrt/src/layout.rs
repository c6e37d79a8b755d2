//! Layouts: the orders of dimensions that callers ask for, and the extension that reports them.

use std::ffi::c_int;
use std::mem::ManuallyDrop;

use hlojit::{ArrayShape, Result, Shape};

use crate::abi::{self, GivenSlice, Header, arguments};
use crate::error::{invalid, unimplemented};
use crate::strided::packed_strides;

/// `PJRT_Layouts_MemoryLayout`: a layout as HLO text writes it, such as `{1,0}`.
#[derive(Clone)]
pub struct Layout(pub String);

impl Layout {
    pub fn of(shape: &Shape) -> Self {
        Self::new(shape.as_array().map(ArrayShape::minor_to_major).unwrap_or_default())
    }

    fn new(minor_to_major: impl IntoIterator<Item = usize>) -> Self {
        let order = Vec::from_iter(minor_to_major.into_iter().map(|axis| axis.to_string()));
        Self(format!("{{{}}}", order.join(",")))
    }
}

arguments!(DefaultLayout {
    _client_or_topology: *const (),
    _element_type: c_int,
    dims: GivenSlice<i64>,
    layout: *const Layout,
});

pub fn default_layout(arguments: &mut DefaultLayout) -> Result<()> {
    arguments.layout = abi::give(Layout::new((0..arguments.dims.get()?.len()).rev()));
    Ok(())
}

/// `PJRT_Buffer_MemoryLayout`. jaxlib leaves its sizes unset, so they are not checked.
#[repr(C)]
pub struct RequestedLayout {
    _header: Header,
    form: Form,
    kind: c_int,
}

#[repr(C)]
union Form {
    tiled: ManuallyDrop<Tiled>,
    strided: ManuallyDrop<Strided>,
}

#[repr(C)]
struct Tiled {
    _header: Header,
    minor_to_major: GivenSlice<i64>,
    _tiles: [usize; 2],
    tile_count: usize,
}

#[repr(C)]
struct Strided {
    _header: Header,
    byte_strides: GivenSlice<i64>,
}

impl RequestedLayout {
    const TILED: c_int = 0;

    /// `shape` in this layout, which must have no tiles and no gaps.
    pub fn apply_to(&self, shape: &ArrayShape) -> Result<ArrayShape> {
        if self.kind == Self::TILED {
            // SAFETY: the kind says which form the caller set.
            let tiled = unsafe { &self.form.tiled };
            if tiled.tile_count > 0 {
                return Err(unimplemented("tiled layouts are not supported"));
            }
            let order = Vec::from_iter(tiled.minor_to_major.get()?.iter().map(|&d| d as usize));
            return shape.clone().with_layout(&order);
        }
        // SAFETY: the kind says which form the caller set.
        let strides = unsafe { &self.form.strided }.byte_strides.get()?;
        check_strides(strides, shape)?;
        let mut order = Vec::from_iter((0..shape.rank()).rev());
        order.sort_by_key(|&dimension| strides[dimension]);
        let ordered = shape.clone().with_layout(&order)?;
        let packed = packed_strides(&ordered);
        let has_gap = (0..shape.rank()).any(|d| shape.dims()[d] > 1 && strides[d] != packed[d]);
        if has_gap && shape.element_count() > 0 {
            return Err(unimplemented("a layout with gaps is not supported"));
        }
        Ok(ordered)
    }
}

pub fn check_strides(strides: &[i64], shape: &ArrayShape) -> Result<()> {
    match strides.len() == shape.rank() {
        true => Ok(()),
        false => Err(invalid(format!("{shape} cannot have the strides {strides:?}"))),
    }
}
