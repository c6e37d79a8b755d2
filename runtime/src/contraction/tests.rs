//! Contractions against a loop over every index, on small whole numbers, for which sums are exact.

use half::{bf16, f16};

use super::*;
use crate::testing::{Random, decode, encode};
use crate::{Cancellation, ThreadPool};

/// The strides of a dense array with the given letters, and its length.
fn strides(letters: &str, size_of: impl Fn(char) -> usize) -> (impl Fn(char) -> isize, usize) {
    let (mut table, mut length) = (Vec::new(), 1);
    for letter in letters.chars().rev() {
        table.push((letter, length as isize));
        length *= size_of(letter);
    }
    (move |letter| table.iter().find(|entry| entry.0 == letter).map_or(0, |entry| entry.1), length)
}

/// How to run a contraction. No way may change the result.
#[derive(Clone, Copy, Debug)]
struct Way {
    threads: usize,
    room: [usize; 2],
    /// The rows to compute at a time.
    band: Option<usize>,
    /// Whether to add to the result, where that can be done, and then take off what it held.
    adds: bool,
}

impl Way {
    fn on(threads: usize) -> Self {
        Self { threads, room: [0; 2], band: None, adds: false }
    }
}

struct Einsum {
    outputs: Vec<Axis>,
    sums: Vec<Axis>,
    lengths: [usize; 3],
}

impl Einsum {
    /// From a formula such as `ac,cb,ab`, with the sizes of `a`, `b` and so on.
    fn new(formula: &str, sizes: &[usize]) -> Self {
        let size_of = |letter: char| sizes[letter as usize - 'a' as usize];
        let arrays: Vec<_> = formula.split(',').map(|letters| strides(letters, size_of)).collect();
        let axis = |letter| {
            let [lhs, rhs, result] = [0, 1, 2].map(|array| arrays[array].0(letter));
            Axis { size: size_of(letter), lhs, rhs, result }
        };
        let in_result = |letter: &char| formula.rsplit(',').next().unwrap().contains(*letter);
        let letters = || ('a'..).take(sizes.len());
        Self {
            outputs: letters().filter(in_result).map(axis).collect(),
            sums: letters().filter(|letter| !in_result(letter)).map(axis).collect(),
            lengths: [0, 1, 2].map(|array| arrays[array].1),
        }
    }

    fn expected(&self, lhs: &[[f64; 2]], rhs: &[[f64; 2]]) -> Vec<[f64; 2]> {
        let mut result = vec![[0.0; 2]; self.lengths[2]];
        let axes = [&self.outputs[..], &self.sums].concat();
        for mut index in 0..axes.iter().map(|axis| axis.size).product() {
            let (mut l, mut r, mut o) = (0, 0, 0);
            for axis in &axes {
                let step = (index % axis.size) as isize;
                (l, r, o) = (l + step * axis.lhs, r + step * axis.rhs, o + step * axis.result);
                index /= axis.size;
            }
            let ([a, b], [c, d]) = (lhs[l as usize], rhs[r as usize]);
            result[o as usize][0] += a * c - b * d;
            result[o as usize][1] += a * d + b * c;
        }
        result
    }

    fn run(
        &self,
        processor: Processor,
        types: [Scalar; 2],
        operands: [&[[f64; 2]]; 2],
        way: Way,
    ) -> Vec<[f64; 2]> {
        let (Way { threads, room, band, adds }, sum) = (way, Scalar::sum_of(types).unwrap());
        let contraction =
            Contraction::with_prepacking(&processor, types, &self.outputs, &self.sums, room)
                .unwrap();
        let operands = [0, 1].map(|index| encode(types[index], operands[index]));
        let mut result = encode(sum, &vec![[99.0; 2]; self.lengths[2]]);
        let mut workspace = vec![u64::MAX; contraction.workspace_bytes().div_ceil(8)];
        let (pool, cancellation) = (ThreadPool::new(threads), Cancellation::new());
        let operands = operands.each_ref().map(|operand| operand.as_ptr().cast());
        let workers = Workers::new(&pool, &cancellation);
        let prepacking = contraction.prepacking();
        let mut packed = vec![0xffu8; prepacking.map_or(0, |prepacking| prepacking.bytes) + 64];
        let prepacked = packed.as_mut_ptr().wrapping_add(packed.as_ptr().align_offset(64));
        let arrays = ContractionArrays { operands, prepacked, result: result.as_mut_ptr().cast() };
        // SAFETY: the arrays are dense, with the lengths that the axes were made from.
        unsafe {
            if let Some(Prepacking { operand, .. }) = prepacking {
                contraction.prepack(operands[operand], prepacked);
            }
            if adds && contraction.rows().is_some_and(|rows| rows.can_add) {
                contraction.add_to(arrays, &workers).unwrap();
                let held = decode(sum, &encode(sum, &[[99.0; 2]]), 1)[0];
                let sums = decode(sum, &result, self.lengths[2]).into_iter();
                return sums.map(|[re, im]| [re - held[0], im - held[1]]).collect();
            }
            match band.zip(contraction.rows()) {
                Some((band, ContractionRows { count, .. })) => {
                    for first in (0..count).step_by(band) {
                        contraction.run_rows(arrays, first..count.min(first + band), &cancellation);
                    }
                }
                None => contraction.run(arrays, workspace.as_mut_ptr().cast(), &workers).unwrap(),
            }
        }
        decode(sum, &result, self.lengths[2])
    }
}

fn check(formula: &str, sizes: &[usize], types: [Scalar; 2], random: &mut Random) {
    let einsum = Einsum::new(formula, sizes);
    let [lhs, rhs] = [0, 1].map(|index| random.numbers(types[index], einsum.lengths[index]));
    let expected = einsum.expected(&lhs, &rhs);
    for processor in Processor::each_of_host() {
        let room = [(); 2].map(|()| [0, usize::MAX][random.below(2)]);
        let band = (random.below(3) == 0).then(|| 1 + random.below(60));
        let way = Way { room, band, adds: random.below(3) == 0, threads: 1 + random.below(3) };
        let actual = einsum.run(processor, types, [&lhs, &rhs], way);
        assert!(actual == expected, "{formula} {sizes:?} {types:?} {processor:?} {way:?}");
    }
}

const TYPES: [[Scalar; 2]; 17] = {
    use Scalar::*;
    [
        [F32; 2],
        [F64; 2],
        [BF16; 2],
        [F16; 2],
        [F32, BF16],
        [F32, S8],
        [U8, F16],
        [S4, U4],
        [F32, F8E4M3Fn],
        [F8E5M2, F32],
        [S8; 2],
        [U8, S8],
        [S32, U8],
        [S32; 2],
        [S64; 2],
        [C64; 2],
        [C128; 2],
    ]
};

#[test]
fn any_order_of_axes_in_every_type() {
    let mut random = Random::new(1);
    for round in 0..360 {
        let arrays = [["abc", "acd", "abd"], ["abce", "cde", "abd"], ["ab", "bcde", "acde"]]
            [random.below(3)];
        let shuffled = arrays.map(|letters| {
            let mut letters: Vec<_> = letters.chars().collect();
            random.shuffle(&mut letters);
            String::from_iter(letters)
        });
        let count = if arrays[0] == "abc" { 4 } else { 5 };
        let mut sizes: Vec<_> = (0..count).map(|_| 1 + random.below(4)).collect();
        for _ in 0..2 {
            sizes[random.below(count)] = [7, 16, 18, 33, 50, 70][random.below(6)];
        }
        check(&shuffled.join(","), &sizes, TYPES[round % TYPES.len()], &mut random);
    }
}

#[test]
fn sizes_beyond_one_block() {
    let mut random = Random::new(2);
    let shapes = [
        [101, 17, 530],
        [13, 1100, 34],
        [3, 300, 70],
        [9, 20, 4100],
        [260, 14, 20],
        [14, 270, 258],
    ];
    for formula in ["ac,cb,ab", "ca,bc,ab", "ca,cb,ba"] {
        for (index, sizes) in shapes.iter().enumerate() {
            check(formula, sizes, TYPES[0], &mut random);
            check(formula, sizes, TYPES[[2, 1, 5, 10, 3, 2][index]], &mut random);
        }
    }
}

#[test]
fn one_or_two_rows_at_every_width_of_panel() {
    let mut random = Random::new(7);
    for formula in ["ac,cb,ab", "ac,bc,ab", "cb,ac,ba"] {
        for (index, columns) in (9..=41).chain([290, 1100]).enumerate() {
            let sizes = [1 + index % 2, columns, [37, 300, 5][index % 3]];
            for types in TYPES {
                check(formula, &sizes, types, &mut random);
            }
        }
    }
}

#[test]
fn a_few_long_rows_are_inner_products() {
    let mut random = Random::new(8);
    for rows in 1..=13 {
        let terms = [256, 259, 300, 4099][rows % 4];
        let sizes = [rows, [13, 48, 53, 100, 14][rows % 5], terms, 2];
        for formula in ["dac,dbc,dab", "bdc,adc,bad", "ac,dbc,bad"] {
            let einsum = Einsum::new(formula, &sizes);
            let planned =
                Contraction::new(&Processor::best(), TYPES[0], &einsum.outputs, &einsum.sums);
            assert!(rows.is_multiple_of(8) || planned.unwrap().inner_products.is_some());
            for types in [0, 1, 13, 14] {
                check(formula, &sizes, TYPES[types], &mut random);
            }
        }
    }
}

#[test]
fn adjacent_rows_are_stored_by_transposing() {
    let (mut random, mut transposing) = (Random::new(9), 0);
    for sizes in [[51, 64, 30, 1], [17, 127, 530, 2], [9, 64, 40, 1], [7, 64, 300, 1]] {
        // `a` is not adjacent in its operand, so that `b` goes along the lanes.
        for formula in ["dac,cb,bda", "dac,cb,dba"] {
            let einsum = Einsum::new(formula, &sizes);
            let planned =
                Contraction::new(&Processor::best(), TYPES[0], &einsum.outputs, &einsum.sums);
            transposing += usize::from(planned.unwrap().plans[0].stores_transposed());
            for types in TYPES {
                check(formula, &sizes, types, &mut random);
            }
        }
    }
    // Where vectors are short, some of these are quicker with `a` along the lanes.
    assert!(transposing >= 2, "{transposing}");
}

#[test]
fn narrow_types_around_the_edges_of_matrix_registers() {
    let mut random = Random::new(6);
    for types in [Scalar::BF16, Scalar::S8, Scalar::U8].map(|scalar| [scalar; 2]) {
        for sizes in [[64, 64, 128], [47, 81, 131], [81, 47, 190], [33, 48, 545], [48, 16, 2101]] {
            for formula in ["ac,cb,ab", "ac,bc,ab", "ca,cb,ab", "ca,bc,ba"] {
                check(formula, &sizes, types, &mut random);
            }
        }
        // Short runs of terms, rows with gaps in the result, and no adjacent elements at all.
        check("dac,dbc,ab", &[70, 50, 12, 19], types, &mut random);
        check("adc,cb,dab", &[9, 64, 128, 8], types, &mut random);
        check("acd,dcb,dab", &[32, 200, 129, 2], types, &mut random);
    }
}

#[test]
fn bytes_keep_their_signs() {
    let einsum = Einsum::new("ac,cb,ab", &[64, 64, 257]);
    for (scalar, left, right) in [(Scalar::S8, -128.0, -3.0), (Scalar::U8, 255.0, 129.0)] {
        let [lhs, rhs] = [left, right].map(|value| vec![[value, 0.0]; einsum.lengths[0]]);
        for processor in Processor::each_of_host() {
            let actual = einsum.run(processor, [scalar; 2], [&lhs, &rhs], Way::on(1));
            assert!(
                actual.iter().all(|value| value[0] == 257.0 * left * right),
                "{scalar:?} {processor:?}"
            );
        }
    }
}

#[test]
fn a_nan_reaches_only_its_own_row_and_column() {
    let einsum = Einsum::new("ac,cb,ab", &[70, 90, 578]);
    let [mut lhs, mut rhs] = [0, 1].map(|index| vec![[1.0, 0.0]; einsum.lengths[index]]);
    // These are where the packed blocks leave stale terms past the end of a shorter block.
    lhs[3 * 578 + 280][0] = f64::NAN;
    rhs[280 * 90 + 5][0] = f64::NAN;
    let result = einsum.run(Processor::best(), TYPES[2], [&lhs, &rhs], Way::on(1));
    for (index, [value, _]) in result.into_iter().enumerate() {
        let is_reached = index / 90 == 3 || index % 90 == 5;
        assert!(if is_reached { value.is_nan() } else { value == 578.0 }, "{index}");
    }
}

#[test]
fn batches_of_small_products() {
    let mut random = Random::new(5);
    for sizes in [[8, 8, 8, 300], [3, 13, 5, 40], [48, 64, 9, 5]] {
        check("dac,dcb,dab", &sizes, TYPES[0], &mut random);
        check("cda,cdb,adb", &sizes, TYPES[1], &mut random);
    }
}

#[test]
fn empty_sums_are_zero_and_empty_results_untouched() {
    for types in TYPES {
        check("ac,cb,ab", &[20, 70, 0], types, &mut Random::new(3));
        check("ac,cb,ab", &[0, 5, 3], types, &mut Random::new(3));
    }
}

#[test]
fn the_bits_do_not_depend_on_the_thread_count() {
    let mut random = Random::new(4);
    let cases = [([70, 150, 300], 0), ([10, 30, 5000], 0), ([150, 70, 700], 2)];
    let cases = cases.map(|(sizes, types)| ("ac,cb,ab", sizes, TYPES[types]));
    for (formula, sizes, types) in cases.into_iter().chain([("ac,bc,ab", [7, 400, 500], TYPES[0])])
    {
        let einsum = Einsum::new(formula, &sizes);
        let mut fractions =
            |length| (0..length).map(|_| [random.below(999) as f64 / 7.0, 0.0]).collect::<Vec<_>>();
        let (lhs, rhs) = (fractions(einsum.lengths[0]), fractions(einsum.lengths[1]));
        let run = |threads| einsum.run(Processor::best(), types, [&lhs, &rhs], Way::on(threads));
        let alone = run(1);
        assert!([2, 7, 40].into_iter().all(|threads| run(threads) == alone));
    }
}

#[test]
fn long_sums_carry_to_a_result_of_any_form() {
    let mut random = Random::new(6);
    // Dense, transposed, and in batches so many that the sum is not split among threads.
    check("ac,cb,ab", &[2, 3, 17_000], TYPES[0], &mut random);
    check("ac,cb,ba", &[3, 2, 9_000], TYPES[10], &mut random);
    check("dac,dcb,bda", &[2, 2, 17_000, 9], TYPES[1], &mut random);
    check("cd,cd,d", &[1, 1, 70_000, 2], TYPES[0], &mut random);
    check("dac,dcb,dab", &[1, 2, 34_000, 9], TYPES[2], &mut random);
}

/// The product of `[rows, columns]` in which row `i` adds `terms` times `values[i]`. It needs no
/// memory for its terms, and takes them in one part, with room for 4 short rows in a cascade.
fn repeated_sums(processor: Processor, values: &[f32], columns: usize, terms: usize) -> Vec<f32> {
    let outputs = [
        Axis { size: values.len(), lhs: 1, rhs: 0, result: columns as isize },
        Axis { size: columns, lhs: 0, rhs: 1, result: 1 },
    ];
    let sums = [Axis { size: terms, ..Axis::default() }];
    let mut contraction = Contraction::new(&processor, TYPES[0], &outputs, &sums).unwrap();
    contraction.plans[0].cascade_bytes = 4 * crate::cache::CACHE_LINE;
    let (ones, mut result) = (vec![1f32; columns], vec![0f32; values.len() * columns]);
    let operands = [values.as_ptr().cast(), ones.as_ptr().cast()];
    let arrays = ContractionArrays {
        operands,
        prepacked: std::ptr::null(),
        result: result.as_mut_ptr().cast(),
    };
    let rows = 0..contraction.rows().unwrap().count;
    // SAFETY: the arrays have the planned sizes.
    unsafe { contraction.run_rows(arrays, rows, &Cancellation::new()) };
    result
}

#[test]
fn a_long_sum_does_not_drift() {
    let terms = 1_000_003;
    for processor in Processor::each_of_host() {
        for sum in repeated_sums(processor, &[0.1], 2, terms) {
            let exact = f64::from(0.1f32) * terms as f64;
            assert!((f64::from(sum) / exact - 1.0).abs() < 1e-5, "{processor:?}: {sum}");
        }
    }
}

#[test]
fn a_long_sum_takes_its_rows_in_strips() {
    let (values, terms) = ([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0], 17_000);
    let expected: Vec<f32> = values.iter().flat_map(|value| [value * terms as f32; 16]).collect();
    for processor in Processor::each_of_host() {
        assert_eq!(repeated_sums(processor, &values, 16, terms), expected, "{processor:?}");
    }
}

#[test]
fn a_cascade_of_any_depth_fits_its_room() {
    let axes = Einsum::new("ac,cb,ab", &[5000, 1024, 1 << 20]);
    let contraction =
        Contraction::new(&Processor::best(), TYPES[1], &axes.outputs, &axes.sums).unwrap();
    for terms in [20_000, 1 << 20, 1 << 40] {
        let piece = schedule::Piece {
            batch: 0,
            sum_part: 0,
            rows: 0..5000,
            columns: 0..1024,
            terms: 0..terms,
        };
        let levels = cascade::Cascade::of(&contraction.plans[0], &piece).unwrap();
        assert!(levels.rows > 0 && levels.offset(levels.buffers, 0) <= cascade::CASCADE_BYTES);
    }
}

#[test]
fn a_cancelled_product_says_so() {
    let einsum = Einsum::new("ac,cb,ab", &[60, 60, 60]);
    let contraction =
        Contraction::new(&Processor::best(), TYPES[0], &einsum.outputs, &einsum.sums).unwrap();
    let (operand, mut result, cancellation) = ([1f32; 3600], [0f32; 3600], Cancellation::new());
    cancellation.cancel();
    let (operands, workers) = ([operand.as_ptr().cast(); 2], Workers::serial(&cancellation));
    let arrays = ContractionArrays {
        operands,
        prepacked: std::ptr::null(),
        result: result.as_mut_ptr().cast(),
    };
    // SAFETY: the arrays have the planned sizes, and so short a sum needs no workspace.
    let outcome = unsafe { contraction.run(arrays, std::ptr::null_mut(), &workers) };
    assert_eq!((outcome, result[0]), (Err(Interrupted::Cancelled), 0.0));
}

#[test]
fn narrow_floats_keep_denormal_operands_and_results() {
    for formula in ["ac,cb,ab", "ca,bc,ab"] {
        keeps_denormals(&Einsum::new(formula, &[96, 128, 32]));
    }
}

fn keeps_denormals(einsum: &Einsum) {
    let cases = [
        (Scalar::BF16, bf16::from_bits(3).to_f64(), 2f64.powi(100)),
        (Scalar::BF16, 2f64.powi(100), bf16::from_bits(3).to_f64()),
        (Scalar::BF16, 2f64.powi(-70), 2f64.powi(-70)),
        (Scalar::F16, f16::from_bits(1).to_f64(), 1.0),
    ];
    for (scalar, left, right) in cases {
        let (lhs, rhs) =
            (vec![[left, 0.0]; einsum.lengths[0]], vec![[right, 0.0]; einsum.lengths[1]]);
        let in_advance = Way { room: [usize::MAX; 2], band: Some(40), ..Way::on(1) };
        for way in [Way::on(2), in_advance] {
            for processor in Processor::each_of_host() {
                let actual = einsum.run(processor, [scalar; 2], [&lhs, &rhs], way);
                let is_right = actual.iter().all(|value| value[0] == 32.0 * left * right);
                assert!(is_right, "{scalar:?} {processor:?} {way:?}");
            }
        }
    }
}

#[test]
fn only_an_operand_with_room_is_prepacked() {
    let einsum = Einsum::new("ac,bc,ab", &[8, 300, 200]);
    let prepacking = |room| {
        let processor = Processor::best();
        Contraction::with_prepacking(&processor, TYPES[0], &einsum.outputs, &einsum.sums, room)?
            .prepacking()
    };
    assert_eq!(prepacking([0, 1 << 20]).map(|prepacking| prepacking.operand), Some(1));
    assert_eq!((prepacking([0, 0]), prepacking([0, 1 << 10])), (None, None));
}

#[test]
fn rows_say_which_arrays_they_share() {
    let access = |formula| {
        let einsum = Einsum::new(formula, &[200, 64, 30, 3]);
        let contraction =
            Contraction::new(&Processor::best(), TYPES[0], &einsum.outputs, &einsum.sums);
        let rows = contraction.unwrap().rows().unwrap();
        (rows.count, rows.reads_own, rows.writes_own)
    };
    assert_eq!(access("dac,dcb,dab"), (600, [true, false], true));
    assert_eq!(access("adc,dcb,dab"), (600, [false, false], true));
    assert_eq!(access("dcb,dac,dab"), (600, [false, true], true));
}
