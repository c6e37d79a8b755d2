//! StableHLO: text, portable bytecode and the files of `jax.export`.
//!
//! Both readers give the generic operations of `ir`, which `import` turns into HLO.

mod bytecode;
mod dense;
mod export;
mod gspmd;
mod import;
mod ir;
mod shardings;
#[cfg(test)]
mod tests;
mod text;

use super::named;
use super::scanner::Scanner;
use crate::error::Result;
use crate::hlo::HloModule;
use crate::shape::ElementType;
pub(super) use text::is_stablehlo;

/// The newest version of StableHLO whose bytecode is read: its major, minor and patch numbers.
///
/// A program that serializes StableHLO for hlojit should target this version or an earlier one.
pub const STABLEHLO_VERSION: [i64; 3] = [1, 27, 4];

/// An array parameter of a module that leaves some sizes open, as in `tensor<?x16xf32>`.
#[derive(Clone, Debug)]
pub struct SymbolicParameter {
    name: String,
    element_type: ElementType,
    dims: Vec<Option<usize>>,
}

impl SymbolicParameter {
    /// The name that arguments bind to.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of the elements.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// The size of each dimension, or `None` where it is open.
    pub fn dims(&self) -> &[Option<usize>] {
        &self.dims
    }
}

/// Gives the dimensions of every array parameter. It is asked only if some are open.
pub(super) type ChooseDims<'a> = &'a mut dyn FnMut(&[SymbolicParameter]) -> Result<Vec<Vec<usize>>>;

/// What the caller decides about a module's entry.
pub(super) struct Reading<'a> {
    pub(super) choose_dims: ChooseDims<'a>,
    /// Whether it takes and gives stacks of shards, rather than whole arrays.
    pub(super) is_in_shards: bool,
}

pub(super) fn from_text(text: &str, source_name: &str, reading: &mut Reading) -> Result<HloModule> {
    let scanner = Scanner::new(text, source_name);
    import::module(&mut text::parse(text, scanner)?, None, reading).map_err(|(culprit, error)| {
        match culprit {
            Some(offset) => scanner.locate(offset, error),
            None => named(error, source_name),
        }
    })
}

/// `None` if the bytes are neither bytecode nor an export.
pub(super) fn from_binary(bytes: &[u8], reading: &mut Reading) -> Option<Result<HloModule>> {
    let mut import = |bytes, calling| {
        import::module(&mut bytecode::parse(bytes)?, calling, reading).map_err(|(_, error)| error)
    };
    match bytes {
        _ if bytes.starts_with(bytecode::MAGIC) => Some(import(bytes, None)),
        // A FlatBuffer opens with the small offset of its root.
        [4..=255, 0, 0, 0, ..] => {
            Some(export::parse(bytes).and_then(|(module, calling)| import(module, Some(calling))))
        }
        _ => None,
    }
}
