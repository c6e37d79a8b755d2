//! The processor that code is generated for.

use std::sync::OnceLock;

use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use hlojit_runtime::InstructionSet;
use target_lexicon::Architecture;

use super::function::{Backend, FunctionKind};
use crate::error::{Error, Result};

/// The wide selector knows only the System V calling convention.
const HAS_WIDE_SELECTOR: bool = cfg!(all(feature = "wide", target_arch = "x86_64", unix));

/// A processor and the instructions that may be used on it. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Target {
    pub(super) isa: OwnedTargetIsa,
    instruction_set: InstructionSet,
    has_fma: bool,
}

impl Target {
    /// This processor, with vectors as wide as an instruction set has.
    pub(crate) fn host(instruction_set: InstructionSet) -> Result<Self> {
        static HOST: OnceLock<Result<Target, String>> = OnceLock::new();

        if !instruction_set.is_supported() {
            return Err(Error::invalid_argument(format!(
                "this processor does not have the instruction set {instruction_set}"
            )));
        }
        let host = HOST.get_or_init(|| Self::new(cranelift_native::builder()?)).clone();
        let host = host.map_err(|cause| {
            Error::invalid_argument(format!("cannot generate code for this processor: {cause}"))
        })?;
        Ok(Self { instruction_set, ..host })
    }

    /// Another processor, whose code can be compiled but not linked.
    #[cfg(test)]
    pub(crate) fn for_triple(triple: &str) -> Result<Self> {
        let builder = isa::lookup_by_name(triple).map_err(|error| error.to_string());
        builder.and_then(Self::new).map_err(Error::invalid_argument)
    }

    /// The same processor, as if it could not fuse a multiply and an add.
    #[cfg(test)]
    pub(crate) fn without_fma(self) -> Self {
        let mut builder = cranelift_native::builder().expect("this is the host");
        // Only x86 has the flag.
        match builder.set("has_fma", "false") {
            Ok(()) => Self::new(builder).expect("this is the host"),
            Err(_) => Self { has_fma: false, ..self },
        }
    }

    fn new(builder: isa::Builder) -> Result<Self, String> {
        let mut flags = settings::builder();
        for (name, value) in [
            // The emitter has already folded, numbered and hoisted.
            ("opt_level", "none"),
            ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
            ("unwind_info", "false"),
        ] {
            flags.set(name, value).map_err(|error| error.to_string())?;
        }
        let isa = builder.finish(settings::Flags::new(flags)).map_err(|error| error.to_string())?;
        if isa.triple().architecture == Architecture::X86_64 && !isa.has_round() {
            return Err("it lacks SSE4.1".into());
        }
        Ok(Self { has_fma: isa.has_native_fma(), isa, instruction_set: InstructionSet::Portable })
    }

    pub(crate) fn instruction_set(&self) -> InstructionSet {
        self.instruction_set
    }

    /// The width of a vector in a wide function.
    pub(crate) fn vector_bits(&self) -> usize {
        self.backend(FunctionKind::Wide).vector_bits()
    }

    pub(crate) fn has_fma(&self) -> bool {
        self.has_fma
    }

    /// Whether the host's AVX-512 includes VPOPCNTDQ.
    pub(super) fn has_vector_popcount(&self) -> bool {
        cfg_select! {
            target_arch = "x86_64" => is_x86_feature_detected!("avx512vpopcntdq"),
            _ => false,
        }
    }

    pub(super) fn is_x86(&self) -> bool {
        self.isa.triple().architecture == Architecture::X86_64
    }

    pub(super) fn backend(&self, kind: FunctionKind) -> Backend {
        match (kind, self.instruction_set) {
            (FunctionKind::Wide, InstructionSet::Avx2) if HAS_WIDE_SELECTOR => Backend::Avx2,
            (FunctionKind::Wide, InstructionSet::Avx512) if HAS_WIDE_SELECTOR => Backend::Avx512,
            _ => Backend::Stock,
        }
    }
}

impl Backend {
    pub(super) fn vector_bits(self) -> usize {
        match self {
            Self::Stock => 128,
            Self::Avx2 => 256,
            Self::Avx512 => 512,
        }
    }
}
