//! What routines are planned for: an instruction set, its extensions, and the caches.

use std::sync::LazyLock;

use crate::{InstructionSet, host};

/// A description of a processor. It need not be the one that this process runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Processor {
    /// The vector instructions.
    #[serde(with = "crate::isa::by_name")]
    pub instruction_set: InstructionSet,
    /// Further instructions. On x86-64, only AVX-512 has any.
    pub extensions: Extensions,
    /// The data caches of one core.
    pub caches: Caches,
}

/// The instructions that only some processors with an instruction set have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Extensions {
    /// NEON, which every aarch64 processor has.
    pub neon: bool,
    /// VPOPCNTDQ.
    pub vector_popcount: bool,
    /// BF16, of AVX-512 or of Arm: sums of pairs of bf16 products.
    pub bf16_products: bool,
    /// VNNI, or Arm's DotProd: sums of four products of bytes.
    pub integer_products: bool,
    /// AMX: registers that hold matrices.
    pub matrix_unit: bool,
}

/// The sizes of a core's data caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Caches {
    /// The bytes of the first level.
    pub first_level: usize,
    /// The bytes of the second level.
    pub second_level: usize,
}

impl Processor {
    /// The least processor with an instruction set.
    pub fn generic(instruction_set: InstructionSet) -> Self {
        Self { instruction_set, extensions: Extensions::default(), caches: Caches::COMMON }
    }

    /// The least aarch64 processor.
    pub fn generic_arm() -> Self {
        let extensions = Extensions { neon: true, ..Extensions::default() };
        Self { extensions, ..Self::generic(InstructionSet::Portable) }
    }

    /// This processor, held to an instruction set that it has, and without its matrix unit.
    pub fn host(instruction_set: InstructionSet) -> Self {
        static CACHES: LazyLock<Caches> = LazyLock::new(Caches::of_host);
        let is_held_back =
            cfg!(target_arch = "x86_64") && instruction_set != InstructionSet::Avx512;
        let extensions = if is_held_back { Extensions::default() } else { Extensions::of_host() };
        Self { instruction_set, extensions, caches: *CACHES }
    }

    /// Adds this processor's matrix unit, if it has one. That asks the system for larger signal
    /// frames in the whole process, so it is only for programs that may use the unit.
    pub fn with_matrix_unit_of_host(mut self) -> Self {
        self.extensions.matrix_unit =
            self.instruction_set == InstructionSet::Avx512 && host_grants_matrix_unit();
        self
    }

    /// Whether this process may execute every instruction of the described processor.
    pub fn runs_here(&self) -> bool {
        let (wanted, present) = (self.extensions, Extensions::of_host());
        self.instruction_set.is_supported()
            && (!wanted.neon || present.neon)
            && (!wanted.vector_popcount || present.vector_popcount)
            && (!wanted.bf16_products || present.bf16_products)
            && (!wanted.integer_products || present.integer_products)
            && (!wanted.matrix_unit || host_grants_matrix_unit())
    }

    /// This processor with each instruction set that it has, with its extensions and without.
    #[cfg(test)]
    pub(crate) fn each_of_host() -> impl Iterator<Item = Self> {
        let best = InstructionSet::best();
        let least =
            if cfg!(target_arch = "aarch64") { Self::generic_arm() } else { Self::generic(best) };
        let has_extensions = Self::host(best).extensions != least.extensions;
        let all = InstructionSet::supported().map(|set| Self::host(set).with_matrix_unit_of_host());
        all.chain(has_extensions.then_some(least))
    }

    /// This processor with all that it has.
    #[cfg(test)]
    pub(crate) fn best() -> Self {
        Self::host(InstructionSet::best()).with_matrix_unit_of_host()
    }
}

impl Extensions {
    fn of_host() -> Self {
        cfg_select! {
            target_arch = "x86_64" => Self {
                vector_popcount: is_x86_feature_detected!("avx512vpopcntdq"),
                bf16_products: is_x86_feature_detected!("avx512bf16"),
                integer_products: is_x86_feature_detected!("avx512vnni"),
                ..Self::default()
            },
            target_arch = "aarch64" => Self {
                neon: true,
                bf16_products: std::arch::is_aarch64_feature_detected!("bf16"),
                integer_products: std::arch::is_aarch64_feature_detected!("dotprod"),
                ..Self::default()
            },
            _ => Self::default(),
        }
    }
}

fn host_grants_matrix_unit() -> bool {
    cfg_select! {
        all(target_arch = "x86_64", target_os = "linux") => crate::contraction::amx::is_usable(),
        _ => false,
    }
}

impl Caches {
    /// Few cores of the last ten years have less.
    const COMMON: Self = Self { first_level: 32 << 10, second_level: 512 << 10 };

    fn of_host() -> Self {
        let [first, second] = host::cache_bytes();
        Self {
            first_level: first.unwrap_or(Self::COMMON.first_level),
            second_level: second.unwrap_or(Self::COMMON.second_level),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_runs_only_where_its_instructions_are() {
        assert!(Processor::each_of_host().all(|processor| processor.runs_here()));
        for &set in InstructionSet::ALL {
            assert_eq!(Processor::generic(set).runs_here(), set.is_supported(), "{set}");
        }
        assert_eq!(Processor::generic_arm().runs_here(), cfg!(target_arch = "aarch64"));
    }
}
