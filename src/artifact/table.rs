//! The routines of a program, on their way from descriptions to something that runs.

use hlojit_runtime::Processor;
use serde::{Deserialize, Serialize};

use super::routines::{Comparator, Description, Routine};
use crate::context::CustomCalls;
use crate::error::{Result, ensure};
use crate::stored::SharedBytes;

/// Generated code names a routine by its position here.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RoutineTable {
    pub(crate) processor: Processor,
    pub(crate) entries: Vec<RoutineEntry>,
    /// The most that a band keeps in its thread's block.
    pub(crate) band_bytes: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RoutineEntry {
    pub(crate) description: Description,
    /// What the program has set aside for it.
    pub(crate) workspace_bytes: usize,
    /// A function of the program.
    pub(crate) comparator: Option<usize>,
    pub(crate) constant: Option<ConstantOperand>,
}

/// The program's constant that a product wants packed. Only a processor that runs the product can do that.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum ConstantOperand {
    Unpacked(usize),
    Packed(usize),
}

/// What each description of a table prepares.
pub(crate) type Prepared = Vec<Box<dyn Routine>>;

pub(super) struct LoadedRoutine {
    pub(super) routine: Box<dyn Routine>,
    pub(super) comparator: Option<Comparator>,
}

impl RoutineTable {
    pub(crate) fn prepare(&self, custom_calls: &CustomCalls) -> Result<Prepared> {
        let prepare = |entry: &RoutineEntry| {
            let routine = entry.description.prepare(&self.processor, custom_calls)?;
            // A plan may depend on more of the processor than the compiler knew, as `rustfft`'s does.
            ensure!(
                routine.workspace_bytes() <= entry.workspace_bytes,
                "a routine needs more workspace here than where it was compiled; compile on this kind of processor"
            );
            Ok(routine)
        };
        self.entries.iter().map(prepare).collect()
    }

    /// A bound on the bytes that preparing the FFTs takes.
    pub(crate) fn fft_table_bytes(&self) -> usize {
        let bytes = self.entries.iter().map(|entry| match &entry.description {
            Description::Fft(fft) => fft.table_bytes(),
            _ => 0,
        });
        bytes.fold(0, usize::saturating_add)
    }

    /// Packs the constant operands that are not packed yet, and adds them to `constants`.
    ///
    /// # Safety
    ///
    /// The processor must run here, and the arguments must be this table's.
    pub(crate) unsafe fn pack(
        &mut self,
        prepared: &Prepared,
        constants: &mut Vec<SharedBytes>,
    ) -> Result<()> {
        for (entry, routine) in self.entries.iter_mut().zip(prepared) {
            if let Some(ConstantOperand::Unpacked(number)) = entry.constant {
                // SAFETY: the caller's promise.
                constants.push(unsafe { routine.pack_constant(&constants[number]) }?);
                entry.constant = Some(ConstantOperand::Packed(constants.len() - 1));
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// That of [`Self::pack`]. `function` must give the address of each of the program's functions.
    pub(super) unsafe fn load(
        mut self,
        prepared: Prepared,
        mut constants: Vec<SharedBytes>,
        function: impl Fn(usize) -> *const u8,
    ) -> Result<Vec<LoadedRoutine>> {
        // SAFETY: the caller's promise.
        unsafe { self.pack(&prepared, &mut constants) }?;
        // SAFETY: the compiler made each comparator a function of this type.
        let cast =
            |number| unsafe { std::mem::transmute::<*const u8, Comparator>(function(number)) };
        let mut routines = Vec::with_capacity(prepared.len());
        for (entry, mut routine) in self.entries.iter().zip(prepared) {
            if let Some(ConstantOperand::Packed(number)) = entry.constant {
                routine.keep_packed_constant(constants[number].clone());
            }
            routines.push(LoadedRoutine { routine, comparator: entry.comparator.map(cast) });
        }
        Ok(routines)
    }
}
