//! The machine that a compilation is for. No pass, plan or lowering asks the host anything.

use std::sync::LazyLock;

use hlojit_runtime::{InstructionSet, Processor};
use target_lexicon::{Aarch64Architecture, Architecture, PointerWidth, Triple};

use super::Thresholds;
use crate::error::{Error, Result, ensure};

/// Everything that compiled code depends on, besides the module and its options.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Machine {
    pub(crate) triple: Triple,
    pub(crate) processor: Processor,
    /// The width of a vector in a kernel.
    pub(crate) vector_bits: usize,
    pub(crate) vector_registers: usize,
    /// Whether one instruction multiplies and adds, with one rounding.
    pub(crate) has_fma: bool,
    pub(crate) thresholds: Thresholds,
    /// Whether the code goes into an object file. It then runs on one thread, cannot be cancelled, and
    /// calls only routines and the C library.
    pub(crate) is_for_object_file: bool,
}

impl Machine {
    fn new(triple: Triple, processor: Processor, is_intel: bool) -> Self {
        let is_x86 = triple.architecture == Architecture::X86_64;
        let has_wide_selector = cfg!(feature = "wide") && is_x86;
        let (vector_bits, vector_registers) = match processor.instruction_set {
            InstructionSet::Avx512 if has_wide_selector => (512, 32),
            InstructionSet::Avx2 if has_wide_selector => (256, 16),
            _ if is_x86 => (128, 16),
            _ => (128, 32),
        };
        let pipelines = if is_x86 { 2 } else { 4 };
        Self {
            triple,
            processor,
            vector_bits,
            vector_registers,
            has_fma: !is_x86 || processor.instruction_set != InstructionSet::Portable,
            thresholds: Thresholds::new(
                processor,
                vector_bits,
                vector_registers,
                pipelines,
                is_intel,
            ),
            is_for_object_file: false,
        }
    }

    /// This machine, with a description of its processor.
    pub(crate) fn with_host_processor(processor: Processor) -> Self {
        // The instruction is slow in a virtual machine.
        static IS_INTEL: LazyLock<bool> = LazyLock::new(|| {
            cfg_select! {
                target_arch = "x86_64" => std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Genu",
                _ => false,
            }
        });
        Self::new(Triple::host(), processor, *IS_INTEL)
    }

    /// This machine, held to an instruction set that it has.
    #[cfg(test)]
    pub(crate) fn host(instruction_set: InstructionSet) -> Self {
        Self::with_host_processor(Processor::host(instruction_set))
    }

    /// The least machine of a triple with an instruction set.
    pub(crate) fn generic(name: &str, instruction_set: InstructionSet) -> Result<Self> {
        let triple: Triple = name.parse().map_err(|error| {
            Error::invalid_argument(format!(
                "{name:?} is not a target such as aarch64-unknown-linux-gnu: {error}"
            ))
        })?;
        let is_x86 = triple.architecture == Architecture::X86_64;
        let is_arm = triple.architecture == Architecture::Aarch64(Aarch64Architecture::Aarch64);
        ensure!(
            (is_x86 || is_arm) && triple.pointer_width() == Ok(PointerWidth::U64),
            "hlojit compiles for 64-bit x86_64 and aarch64, and not for {name}"
        );
        ensure!(
            is_x86 || instruction_set == InstructionSet::Portable,
            "{name} does not have the instruction set {instruction_set}"
        );
        let processor =
            if is_x86 { Processor::generic(instruction_set) } else { Processor::generic_arm() };
        // What avoids the slow parts of Intel's processors costs the others little.
        Ok(Self::new(triple, processor, is_x86))
    }

    pub(crate) fn is_x86(&self) -> bool {
        self.triple.architecture == Architecture::X86_64
    }
}
