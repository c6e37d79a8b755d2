//! The vector instructions of AVX2 and AVX-512, side by side.

use iced_x86::Code;

/// One operation at every width, named by its narrowest form in each encoding.
#[derive(Clone, Copy)]
pub(super) struct Family {
    vex: Code,
    evex: Code,
    /// The bytes of the element that the AVX-512 forms can broadcast from memory, or 0.
    pub(super) broadcast: usize,
    narrowest: usize,
}

impl Family {
    /// The form for registers of `bytes` bytes. The encoder numbers those of a family in a row.
    pub(super) fn code(self, is_avx512: bool, bytes: usize) -> Code {
        let first = if is_avx512 { self.evex } else { self.vex };
        assert!(first != Code::INVALID, "the emitter expands what an instruction set lacks");
        let step = (bytes / self.narrowest).ilog2() as usize;
        Code::try_from(first as usize + step).expect("a wider form follows")
    }
}

/// Defines a [`Family`], or an array of them, for each row of AVX2 form, AVX-512 form and broadcast.
macro_rules! families {
    ($narrowest:literal: $($name:ident = $($vex:ident $evex:ident $broadcast:literal),+;)*) => {
        $(families!(@ $name $(Family {
            vex: Code::$vex,
            evex: Code::$evex,
            broadcast: $broadcast,
            narrowest: $narrowest,
        }),+);)*
    };
    (@ $name:ident $only:expr) => { pub(super) const $name: Family = $only; };
    (@ $name:ident $($each:expr),+) => { pub(super) const $name: &[Family] = &[$($each),+]; };
}

// Moves. A pair is for lanes of 32 and of 64 bits, and four are for 8, 16, 32 and 64.
families! { 16:
    MOVE =
        VEX_Vmovaps_xmm_xmmm128 EVEX_Vmovaps_xmm_k1z_xmmm128 0,
        VEX_Vmovapd_xmm_xmmm128 EVEX_Vmovapd_xmm_k1z_xmmm128 0;
    LOAD = VEX_Vmovups_xmm_xmmm128 EVEX_Vmovups_xmm_k1z_xmmm128 0;
    STORE = VEX_Vmovups_xmmm128_xmm EVEX_Vmovups_xmmm128_k1z_xmm 0;
    STREAMING_STORE = VEX_Vmovntps_m128_xmm EVEX_Vmovntps_m128_xmm 0;
    LOAD_FLOAT =
        VEX_Vmovss_xmm_m32 EVEX_Vmovss_xmm_k1z_m32 0,
        VEX_Vmovsd_xmm_m64 EVEX_Vmovsd_xmm_k1z_m64 0;
    STORE_FLOAT =
        VEX_Vmovss_m32_xmm EVEX_Vmovss_m32_k1_xmm 0,
        VEX_Vmovsd_m64_xmm EVEX_Vmovsd_m64_k1_xmm 0;
    MASKED_LOAD =
        INVALID EVEX_Vmovdqu8_xmm_k1z_xmmm128 0,
        INVALID EVEX_Vmovdqu16_xmm_k1z_xmmm128 0,
        INVALID EVEX_Vmovdqu32_xmm_k1z_xmmm128 0,
        INVALID EVEX_Vmovdqu64_xmm_k1z_xmmm128 0;
    MASKED_STORE =
        INVALID EVEX_Vmovdqu8_xmmm128_k1z_xmm 0,
        INVALID EVEX_Vmovdqu16_xmmm128_k1z_xmm 0,
        INVALID EVEX_Vmovdqu32_xmmm128_k1z_xmm 0,
        INVALID EVEX_Vmovdqu64_xmmm128_k1z_xmm 0;
    FROM_INTEGER =
        VEX_Vmovd_xmm_rm32 EVEX_Vmovd_xmm_rm32 0,
        VEX_Vmovq_xmm_rm64 EVEX_Vmovq_xmm_rm64 0;
    TO_INTEGER =
        VEX_Vmovd_rm32_xmm EVEX_Vmovd_rm32_xmm 0,
        VEX_Vmovq_rm64_xmm EVEX_Vmovq_rm64_xmm 0;
    INSERT =
        VEX_Vpinsrb_xmm_xmm_r32m8_imm8 EVEX_Vpinsrb_xmm_xmm_r32m8_imm8 0,
        VEX_Vpinsrw_xmm_xmm_r32m16_imm8 EVEX_Vpinsrw_xmm_xmm_r32m16_imm8 0,
        VEX_Vpinsrd_xmm_xmm_rm32_imm8 EVEX_Vpinsrd_xmm_xmm_rm32_imm8 0,
        VEX_Vpinsrq_xmm_xmm_rm64_imm8 EVEX_Vpinsrq_xmm_xmm_rm64_imm8 0;
    EXTRACT =
        VEX_Vpextrb_r32m8_xmm_imm8 EVEX_Vpextrb_r32m8_xmm_imm8 0,
        VEX_Vpextrw_r32m16_xmm_imm8 EVEX_Vpextrw_r32m16_xmm_imm8 0,
        VEX_Vpextrd_rm32_xmm_imm8 EVEX_Vpextrd_rm32_xmm_imm8 0,
        VEX_Vpextrq_rm64_xmm_imm8 EVEX_Vpextrq_rm64_xmm_imm8 0;
    BROADCAST =
        VEX_Vpbroadcastd_xmm_xmmm32 EVEX_Vpbroadcastd_xmm_k1z_xmmm32 0,
        VEX_Vpbroadcastq_xmm_xmmm64 EVEX_Vpbroadcastq_xmm_k1z_xmmm64 0;
    BROADCAST_INTEGER =
        INVALID EVEX_Vpbroadcastd_xmm_k1z_r32 0,
        INVALID EVEX_Vpbroadcastq_xmm_k1z_r64 0;
    GATHER_BY_I32 =
        VEX_Vgatherdps_xmm_vm32x_xmm EVEX_Vgatherdps_xmm_k1_vm32x 0,
        VEX_Vgatherdpd_xmm_vm32x_xmm EVEX_Vgatherdpd_xmm_k1_vm32x 0;
    GATHER_BY_I64 =
        VEX_Vgatherqps_xmm_vm64x_xmm EVEX_Vgatherqps_xmm_k1_vm64x 0,
        VEX_Vgatherqpd_xmm_vm64x_xmm EVEX_Vgatherqpd_xmm_k1_vm64x 0;
    PERMUTE_IN_CHUNKS = VEX_Vpermilps_xmm_xmmm128_imm8 EVEX_Vpermilps_xmm_k1z_xmmm128b32_imm8 4;
    PERMUTE_PAIR = INVALID EVEX_Vpermt2ps_xmm_k1z_xmm_xmmm128b32 4;
    PERMUTE_BYTES = VEX_Vpshufb_xmm_xmm_xmmm128 EVEX_Vpshufb_xmm_k1z_xmm_xmmm128 0;
    BLEND_BY_CONSTANT = VEX_Vpblendd_xmm_xmm_xmmm128_imm8 INVALID 0;
    BLEND_BY_VECTOR = VEX_Vblendvps_xmm_xmm_xmmm128_xmm INVALID 0;
    BLEND_BY_MASK =
        INVALID EVEX_Vblendmps_xmm_k1z_xmm_xmmm128b32 4,
        INVALID EVEX_Vblendmpd_xmm_k1z_xmm_xmmm128b64 8;
}

// These start at 256 bits.
families! { 32:
    PERMUTE = VEX_Vpermps_ymm_ymm_ymmm256 EVEX_Vpermps_ymm_k1z_ymm_ymmm256b32 4;
    PERMUTE_QUARTERS = VEX_Vpermpd_ymm_ymmm256_imm8 EVEX_Vpermpd_ymm_k1z_ymmm256b64_imm8 8;
    EXTRACT_CHUNK = VEX_Vextractf128_xmmm128_ymm_imm8 EVEX_Vextractf32x4_xmmm128_k1z_ymm_imm8 0;
    INSERT_CHUNK =
        VEX_Vinsertf128_ymm_ymm_xmmm128_imm8 EVEX_Vinsertf32x4_ymm_k1z_ymm_xmmm128_imm8 0;
}

// Floats.
families! { 16:
    ADD_FLOAT =
        VEX_Vaddps_xmm_xmm_xmmm128 EVEX_Vaddps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vaddpd_xmm_xmm_xmmm128 EVEX_Vaddpd_xmm_k1z_xmm_xmmm128b64 8;
    SUB_FLOAT =
        VEX_Vsubps_xmm_xmm_xmmm128 EVEX_Vsubps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vsubpd_xmm_xmm_xmmm128 EVEX_Vsubpd_xmm_k1z_xmm_xmmm128b64 8;
    MUL_FLOAT =
        VEX_Vmulps_xmm_xmm_xmmm128 EVEX_Vmulps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vmulpd_xmm_xmm_xmmm128 EVEX_Vmulpd_xmm_k1z_xmm_xmmm128b64 8;
    DIV_FLOAT =
        VEX_Vdivps_xmm_xmm_xmmm128 EVEX_Vdivps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vdivpd_xmm_xmm_xmmm128 EVEX_Vdivpd_xmm_k1z_xmm_xmmm128b64 8;
    MIN_FLOAT =
        VEX_Vminps_xmm_xmm_xmmm128 EVEX_Vminps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vminpd_xmm_xmm_xmmm128 EVEX_Vminpd_xmm_k1z_xmm_xmmm128b64 8;
    MAX_FLOAT =
        VEX_Vmaxps_xmm_xmm_xmmm128 EVEX_Vmaxps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vmaxpd_xmm_xmm_xmmm128 EVEX_Vmaxpd_xmm_k1z_xmm_xmmm128b64 8;
    SCALE =
        INVALID EVEX_Vscalefps_xmm_k1z_xmm_xmmm128b32 4,
        INVALID EVEX_Vscalefpd_xmm_k1z_xmm_xmmm128b64 8;
    INVERSE_ROOT = INVALID EVEX_Vrsqrt14pd_xmm_k1z_xmmm128b64 8;
    SQRT =
        VEX_Vsqrtps_xmm_xmmm128 EVEX_Vsqrtps_xmm_k1z_xmmm128b32 4,
        VEX_Vsqrtpd_xmm_xmmm128 EVEX_Vsqrtpd_xmm_k1z_xmmm128b64 8;
    ROUND =
        VEX_Vroundps_xmm_xmmm128_imm8 EVEX_Vrndscaleps_xmm_k1z_xmmm128b32_imm8 4,
        VEX_Vroundpd_xmm_xmmm128_imm8 EVEX_Vrndscalepd_xmm_k1z_xmmm128b64_imm8 8;
    COMPARE_FLOAT =
        VEX_Vcmpps_xmm_xmm_xmmm128_imm8 EVEX_Vcmpps_kr_k1_xmm_xmmm128b32_imm8 4,
        VEX_Vcmppd_xmm_xmm_xmmm128_imm8 EVEX_Vcmppd_kr_k1_xmm_xmmm128b64_imm8 8;
}

// Fused products, each a pair for the operand orders 132, 213 and 231 in turn.
families! { 16:
    FMADD =
        VEX_Vfmadd132ps_xmm_xmm_xmmm128 EVEX_Vfmadd132ps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vfmadd132pd_xmm_xmm_xmmm128 EVEX_Vfmadd132pd_xmm_k1z_xmm_xmmm128b64 8,
        VEX_Vfmadd213ps_xmm_xmm_xmmm128 EVEX_Vfmadd213ps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vfmadd213pd_xmm_xmm_xmmm128 EVEX_Vfmadd213pd_xmm_k1z_xmm_xmmm128b64 8,
        VEX_Vfmadd231ps_xmm_xmm_xmmm128 EVEX_Vfmadd231ps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vfmadd231pd_xmm_xmm_xmmm128 EVEX_Vfmadd231pd_xmm_k1z_xmm_xmmm128b64 8;
    FMSUB =
        VEX_Vfmsub132ps_xmm_xmm_xmmm128 EVEX_Vfmsub132ps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vfmsub132pd_xmm_xmm_xmmm128 EVEX_Vfmsub132pd_xmm_k1z_xmm_xmmm128b64 8,
        VEX_Vfmsub213ps_xmm_xmm_xmmm128 EVEX_Vfmsub213ps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vfmsub213pd_xmm_xmm_xmmm128 EVEX_Vfmsub213pd_xmm_k1z_xmm_xmmm128b64 8,
        VEX_Vfmsub231ps_xmm_xmm_xmmm128 EVEX_Vfmsub231ps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vfmsub231pd_xmm_xmm_xmmm128 EVEX_Vfmsub231pd_xmm_k1z_xmm_xmmm128b64 8;
    FNMADD =
        VEX_Vfnmadd132ps_xmm_xmm_xmmm128 EVEX_Vfnmadd132ps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vfnmadd132pd_xmm_xmm_xmmm128 EVEX_Vfnmadd132pd_xmm_k1z_xmm_xmmm128b64 8,
        VEX_Vfnmadd213ps_xmm_xmm_xmmm128 EVEX_Vfnmadd213ps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vfnmadd213pd_xmm_xmm_xmmm128 EVEX_Vfnmadd213pd_xmm_k1z_xmm_xmmm128b64 8,
        VEX_Vfnmadd231ps_xmm_xmm_xmmm128 EVEX_Vfnmadd231ps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vfnmadd231pd_xmm_xmm_xmmm128 EVEX_Vfnmadd231pd_xmm_k1z_xmm_xmmm128b64 8;
    FNMSUB =
        VEX_Vfnmsub132ps_xmm_xmm_xmmm128 EVEX_Vfnmsub132ps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vfnmsub132pd_xmm_xmm_xmmm128 EVEX_Vfnmsub132pd_xmm_k1z_xmm_xmmm128b64 8,
        VEX_Vfnmsub213ps_xmm_xmm_xmmm128 EVEX_Vfnmsub213ps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vfnmsub213pd_xmm_xmm_xmmm128 EVEX_Vfnmsub213pd_xmm_k1z_xmm_xmmm128b64 8,
        VEX_Vfnmsub231ps_xmm_xmm_xmmm128 EVEX_Vfnmsub231ps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vfnmsub231pd_xmm_xmm_xmmm128 EVEX_Vfnmsub231pd_xmm_k1z_xmm_xmmm128b64 8;
}

// Bits.
families! { 16:
    AND =
        VEX_Vandps_xmm_xmm_xmmm128 EVEX_Vandps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vandpd_xmm_xmm_xmmm128 EVEX_Vandpd_xmm_k1z_xmm_xmmm128b64 8;
    AND_NOT =
        VEX_Vandnps_xmm_xmm_xmmm128 EVEX_Vandnps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vandnpd_xmm_xmm_xmmm128 EVEX_Vandnpd_xmm_k1z_xmm_xmmm128b64 8;
    OR =
        VEX_Vorps_xmm_xmm_xmmm128 EVEX_Vorps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vorpd_xmm_xmm_xmmm128 EVEX_Vorpd_xmm_k1z_xmm_xmmm128b64 8;
    XOR =
        VEX_Vxorps_xmm_xmm_xmmm128 EVEX_Vxorps_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vxorpd_xmm_xmm_xmmm128 EVEX_Vxorpd_xmm_k1z_xmm_xmmm128b64 8;
    LOGIC =
        INVALID EVEX_Vpternlogd_xmm_k1z_xmm_xmmm128b32_imm8 4,
        INVALID EVEX_Vpternlogq_xmm_k1z_xmm_xmmm128b64_imm8 8;
    TEST = VEX_Vptest_xmm_xmmm128 INVALID 0;
}

// Integers.
families! { 16:
    ADD =
        VEX_Vpaddd_xmm_xmm_xmmm128 EVEX_Vpaddd_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vpaddq_xmm_xmm_xmmm128 EVEX_Vpaddq_xmm_k1z_xmm_xmmm128b64 8;
    SUB =
        VEX_Vpsubd_xmm_xmm_xmmm128 EVEX_Vpsubd_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vpsubq_xmm_xmm_xmmm128 EVEX_Vpsubq_xmm_k1z_xmm_xmmm128b64 8;
    MUL =
        VEX_Vpmulld_xmm_xmm_xmmm128 EVEX_Vpmulld_xmm_k1z_xmm_xmmm128b32 4,
        INVALID EVEX_Vpmullq_xmm_k1z_xmm_xmmm128b64 8;
    MUL_LOW_HALVES_SIGNED = VEX_Vpmuldq_xmm_xmm_xmmm128 EVEX_Vpmuldq_xmm_k1z_xmm_xmmm128b64 8;
    MUL_LOW_HALVES_UNSIGNED = VEX_Vpmuludq_xmm_xmm_xmmm128 EVEX_Vpmuludq_xmm_k1z_xmm_xmmm128b64 8;
    ABS =
        VEX_Vpabsd_xmm_xmmm128 EVEX_Vpabsd_xmm_k1z_xmmm128b32 4,
        INVALID EVEX_Vpabsq_xmm_k1z_xmmm128b64 8;
    POPCOUNT =
        INVALID EVEX_Vpopcntd_xmm_k1z_xmmm128b32 4,
        INVALID EVEX_Vpopcntq_xmm_k1z_xmmm128b64 8;
    MIN_SIGNED =
        VEX_Vpminsd_xmm_xmm_xmmm128 EVEX_Vpminsd_xmm_k1z_xmm_xmmm128b32 4,
        INVALID EVEX_Vpminsq_xmm_k1z_xmm_xmmm128b64 8;
    MIN_UNSIGNED =
        VEX_Vpminud_xmm_xmm_xmmm128 EVEX_Vpminud_xmm_k1z_xmm_xmmm128b32 4,
        INVALID EVEX_Vpminuq_xmm_k1z_xmm_xmmm128b64 8;
    MAX_SIGNED =
        VEX_Vpmaxsd_xmm_xmm_xmmm128 EVEX_Vpmaxsd_xmm_k1z_xmm_xmmm128b32 4,
        INVALID EVEX_Vpmaxsq_xmm_k1z_xmm_xmmm128b64 8;
    MAX_UNSIGNED =
        VEX_Vpmaxud_xmm_xmm_xmmm128 EVEX_Vpmaxud_xmm_k1z_xmm_xmmm128b32 4,
        INVALID EVEX_Vpmaxuq_xmm_k1z_xmm_xmmm128b64 8;
    EQUAL =
        VEX_Vpcmpeqd_xmm_xmm_xmmm128 EVEX_Vpcmpeqd_kr_k1_xmm_xmmm128b32 4,
        VEX_Vpcmpeqq_xmm_xmm_xmmm128 EVEX_Vpcmpeqq_kr_k1_xmm_xmmm128b64 8;
    GREATER =
        VEX_Vpcmpgtd_xmm_xmm_xmmm128 EVEX_Vpcmpgtd_kr_k1_xmm_xmmm128b32 4,
        VEX_Vpcmpgtq_xmm_xmm_xmmm128 EVEX_Vpcmpgtq_kr_k1_xmm_xmmm128b64 8;
    COMPARE_SIGNED =
        INVALID EVEX_Vpcmpd_kr_k1_xmm_xmmm128b32_imm8 4,
        INVALID EVEX_Vpcmpq_kr_k1_xmm_xmmm128b64_imm8 8;
    COMPARE_UNSIGNED =
        INVALID EVEX_Vpcmpud_kr_k1_xmm_xmmm128b32_imm8 4,
        INVALID EVEX_Vpcmpuq_kr_k1_xmm_xmmm128b64_imm8 8;
    SHL =
        VEX_Vpsllvd_xmm_xmm_xmmm128 EVEX_Vpsllvd_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vpsllvq_xmm_xmm_xmmm128 EVEX_Vpsllvq_xmm_k1z_xmm_xmmm128b64 8;
    SHR_LOGICAL =
        VEX_Vpsrlvd_xmm_xmm_xmmm128 EVEX_Vpsrlvd_xmm_k1z_xmm_xmmm128b32 4,
        VEX_Vpsrlvq_xmm_xmm_xmmm128 EVEX_Vpsrlvq_xmm_k1z_xmm_xmmm128b64 8;
    SHR_ARITHMETIC =
        VEX_Vpsravd_xmm_xmm_xmmm128 EVEX_Vpsravd_xmm_k1z_xmm_xmmm128b32 4,
        INVALID EVEX_Vpsravq_xmm_k1z_xmm_xmmm128b64 8;
    SHL_BY =
        VEX_Vpslld_xmm_xmm_imm8 EVEX_Vpslld_xmm_k1z_xmmm128b32_imm8 4,
        VEX_Vpsllq_xmm_xmm_imm8 EVEX_Vpsllq_xmm_k1z_xmmm128b64_imm8 8;
    SHR_LOGICAL_BY =
        VEX_Vpsrld_xmm_xmm_imm8 EVEX_Vpsrld_xmm_k1z_xmmm128b32_imm8 4,
        VEX_Vpsrlq_xmm_xmm_imm8 EVEX_Vpsrlq_xmm_k1z_xmmm128b64_imm8 8;
    SHR_ARITHMETIC_BY =
        VEX_Vpsrad_xmm_xmm_imm8 EVEX_Vpsrad_xmm_k1z_xmmm128b32_imm8 4,
        INVALID EVEX_Vpsraq_xmm_k1z_xmmm128b64_imm8 8;
    ROTATE_BY =
        INVALID EVEX_Vprold_xmm_k1z_xmmm128b32_imm8 4,
        INVALID EVEX_Vprolq_xmm_k1z_xmmm128b64_imm8 8;
}

// Integers of 8 and of 16 bits.
families! { 16:
    ADD_NARROW =
        VEX_Vpaddb_xmm_xmm_xmmm128 EVEX_Vpaddb_xmm_k1z_xmm_xmmm128 0,
        VEX_Vpaddw_xmm_xmm_xmmm128 EVEX_Vpaddw_xmm_k1z_xmm_xmmm128 0;
    SUB_NARROW =
        VEX_Vpsubb_xmm_xmm_xmmm128 EVEX_Vpsubb_xmm_k1z_xmm_xmmm128 0,
        VEX_Vpsubw_xmm_xmm_xmmm128 EVEX_Vpsubw_xmm_k1z_xmm_xmmm128 0;
    MIN_SIGNED_NARROW =
        VEX_Vpminsb_xmm_xmm_xmmm128 EVEX_Vpminsb_xmm_k1z_xmm_xmmm128 0,
        VEX_Vpminsw_xmm_xmm_xmmm128 EVEX_Vpminsw_xmm_k1z_xmm_xmmm128 0;
    MIN_UNSIGNED_NARROW =
        VEX_Vpminub_xmm_xmm_xmmm128 EVEX_Vpminub_xmm_k1z_xmm_xmmm128 0,
        VEX_Vpminuw_xmm_xmm_xmmm128 EVEX_Vpminuw_xmm_k1z_xmm_xmmm128 0;
    MAX_SIGNED_NARROW =
        VEX_Vpmaxsb_xmm_xmm_xmmm128 EVEX_Vpmaxsb_xmm_k1z_xmm_xmmm128 0,
        VEX_Vpmaxsw_xmm_xmm_xmmm128 EVEX_Vpmaxsw_xmm_k1z_xmm_xmmm128 0;
    MAX_UNSIGNED_NARROW =
        VEX_Vpmaxub_xmm_xmm_xmmm128 EVEX_Vpmaxub_xmm_k1z_xmm_xmmm128 0,
        VEX_Vpmaxuw_xmm_xmm_xmmm128 EVEX_Vpmaxuw_xmm_k1z_xmm_xmmm128 0;
    SATURATING_ADD_BYTES = VEX_Vpaddusb_xmm_xmm_xmmm128 EVEX_Vpaddusb_xmm_k1z_xmm_xmmm128 0;
    MUL_WORDS = VEX_Vpmullw_xmm_xmm_xmmm128 EVEX_Vpmullw_xmm_k1z_xmm_xmmm128 0;
}

// Changes of width, for the narrow side of 8, 16 and 32 bits.
families! { 16:
    SIGN_EXTEND =
        VEX_Vpmovsxbd_xmm_xmmm32 EVEX_Vpmovsxbd_xmm_k1z_xmmm32 0,
        VEX_Vpmovsxwd_xmm_xmmm64 EVEX_Vpmovsxwd_xmm_k1z_xmmm64 0,
        VEX_Vpmovsxdq_xmm_xmmm64 EVEX_Vpmovsxdq_xmm_k1z_xmmm64 0;
    ZERO_EXTEND =
        VEX_Vpmovzxbd_xmm_xmmm32 EVEX_Vpmovzxbd_xmm_k1z_xmmm32 0,
        VEX_Vpmovzxwd_xmm_xmmm64 EVEX_Vpmovzxwd_xmm_k1z_xmmm64 0,
        VEX_Vpmovzxdq_xmm_xmmm64 EVEX_Vpmovzxdq_xmm_k1z_xmmm64 0;
    TRUNCATE =
        INVALID EVEX_Vpmovdb_xmmm32_k1z_xmm 0,
        INVALID EVEX_Vpmovdw_xmmm64_k1z_xmm 0,
        INVALID EVEX_Vpmovqd_xmmm64_k1z_xmm 0;
}

// Conversions, from 32 bits to 32 and to 64, then from 64 bits to 32 and to 64.
families! { 16:
    SIGNED_TO_FLOAT =
        VEX_Vcvtdq2ps_xmm_xmmm128 EVEX_Vcvtdq2ps_xmm_k1z_xmmm128b32 4,
        VEX_Vcvtdq2pd_xmm_xmmm64 EVEX_Vcvtdq2pd_xmm_k1z_xmmm64b32 4,
        INVALID EVEX_Vcvtqq2ps_xmm_k1z_xmmm128b64 8,
        INVALID EVEX_Vcvtqq2pd_xmm_k1z_xmmm128b64 8;
    UNSIGNED_TO_FLOAT =
        INVALID EVEX_Vcvtudq2ps_xmm_k1z_xmmm128b32 4,
        INVALID EVEX_Vcvtudq2pd_xmm_k1z_xmmm64b32 4,
        INVALID EVEX_Vcvtuqq2ps_xmm_k1z_xmmm128b64 8,
        INVALID EVEX_Vcvtuqq2pd_xmm_k1z_xmmm128b64 8;
    FLOAT_TO_SIGNED =
        VEX_Vcvttps2dq_xmm_xmmm128 EVEX_Vcvttps2dq_xmm_k1z_xmmm128b32 4,
        INVALID EVEX_Vcvttps2qq_xmm_k1z_xmmm64b32 4,
        VEX_Vcvttpd2dq_xmm_xmmm128 EVEX_Vcvttpd2dq_xmm_k1z_xmmm128b64 8,
        INVALID EVEX_Vcvttpd2qq_xmm_k1z_xmmm128b64 8;
    FLOAT_TO_UNSIGNED =
        INVALID EVEX_Vcvttps2udq_xmm_k1z_xmmm128b32 4,
        INVALID EVEX_Vcvttps2uqq_xmm_k1z_xmmm64b32 4,
        INVALID EVEX_Vcvttpd2udq_xmm_k1z_xmmm128b64 8,
        INVALID EVEX_Vcvttpd2uqq_xmm_k1z_xmmm128b64 8;
}

// Between floats.
families! { 16:
    PROMOTE = VEX_Vcvtps2pd_xmm_xmmm64 EVEX_Vcvtps2pd_xmm_k1z_xmmm64b32 4;
    DEMOTE = VEX_Vcvtpd2ps_xmm_xmmm128 EVEX_Vcvtpd2ps_xmm_k1z_xmmm128b64 8;
    HALF_TO_SINGLE = VEX_Vcvtph2ps_xmm_xmmm64 EVEX_Vcvtph2ps_xmm_k1z_xmmm64 0;
    SINGLE_TO_HALF = VEX_Vcvtps2ph_xmmm64_xmm_imm8 EVEX_Vcvtps2ph_xmmm64_k1z_xmm_imm8 0;
}
