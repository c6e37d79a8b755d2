//! Loads and stores of every pattern, next to pages that fault.

use memmap2::MmapMut;

use super::*;

const STORAGES: [Storage; 8] = {
    use Storage::*;
    [I8, U8, I16, U16, I32, I64, F32, F64]
};
/// A multiple of every page size.
const PAGE: usize = 64 << 10;

/// Memory between two inaccessible pages.
struct Guarded(MmapMut);

impl Guarded {
    fn new() -> Self {
        let mut map = MmapMut::map_anon(3 * PAGE).unwrap();
        for guard in [0, 2 * PAGE] {
            // SAFETY: the page is part of the mapping, and `at_either_end` never hands it out.
            let status = unsafe {
                libc::mprotect(map.as_mut_ptr().add(guard).cast(), PAGE, libc::PROT_NONE)
            };
            assert_eq!(status, 0);
        }
        Self(map)
    }

    /// Calls `test` on numbered bytes that touch the first guard, and then the second.
    fn at_either_end(&mut self, length: usize, mut test: impl FnMut(&mut [u8])) {
        for start in [PAGE, 2 * PAGE - length] {
            // SAFETY: the range lies between the guards, and `self` is borrowed mutably.
            let bytes =
                unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().add(start), length) };
            for (index, byte) in bytes.iter_mut().enumerate() {
                *byte = (index * 37 + index / 256 + 11) as u8;
            }
            test(bytes);
        }
    }
}

/// Byte offsets that start at 0: tails, reversals, strides, repeats, holes and scattered lanes.
fn patterns(storage: Storage, lanes: usize) -> Vec<Vec<Option<i64>>> {
    let size = storage.bytes();
    let tails =
        (1..=lanes).map(|count| (0..lanes).map(|i| (i < count).then_some(i * size)).collect());
    let rules: [&dyn Fn(usize) -> Option<usize>; 14] = [
        &|_| Some(0),
        &|i| Some((lanes - 1 - i) * size),
        &|i| Some(2 * i * size),
        &|i| Some(3 * i * size),
        &|i| Some(4 * (lanes - 1 - i) * size),
        &|i| Some(19 * i * size),
        &|i| Some(i / 3 * size),
        &|i| Some(i % 3 * size),
        &|i| Some((i / 3 * 5 + i % 3) * size),
        &|i| (i % 3 != 1).then_some(i * size),
        &|i| (i < 5).then_some(2 * i * size),
        &|i| i.checked_sub(lanes / 2).map(|i| i * size),
        &|i| i.checked_sub(lanes / 2).map(|i| 23 * i * size),
        &|i| Some(i * (size + 1)),
    ];
    let others = rules.iter().map(|rule| (0..lanes).map(rule).collect::<Vec<_>>());
    let offsets =
        |pattern: Vec<Option<usize>>| pattern.iter().map(|&at| Some(at? as i64)).collect();
    tails.chain(others).map(offsets).collect()
}

fn each_pattern(mut test: impl FnMut(&Target, Storage, &[Option<i64>], usize, bool)) {
    for target in targets() {
        for storage in STORAGES {
            for lanes in lane_counts(&target, storage.lane().bits()) {
                for offsets in patterns(storage, lanes) {
                    let span = *offsets.iter().flatten().max().unwrap() as usize + storage.bytes();
                    test(&target, storage, &offsets, span, false);
                    if target.machine.vector_bits == 512 {
                        test(&target, storage, &offsets, span, true);
                    }
                }
            }
        }
    }
}

fn element(storage: Storage, bytes: &[u8], offset: i64) -> u64 {
    let bits = from_bytes(&bytes[offset as usize..][..storage.bytes()], storage.bytes())[0];
    match storage {
        Storage::I8 => (bits as i8 as u32).into(),
        Storage::I16 => (bits as i16 as u32).into(),
        _ => bits,
    }
}

#[test]
fn loads_stay_in_their_span() {
    let mut memory = Guarded::new();
    each_pattern(|target, storage, offsets, span, expects_reloads| {
        let kernel = Kernel::new(target, |e, [input, output, _]| {
            e.expect_reloads(expects_reloads);
            let loaded = e.load(storage, input, offsets, Access::Ordered);
            store(e, output, 0, loaded);
        });
        memory.at_either_end(span, |input| {
            let mut output = [0u8; 64];
            kernel.run(input, &mut output, 0);
            for (offset, actual) in
                offsets.iter().zip(from_bytes(&output, storage.lane().bits() / 8))
            {
                let expected = offset.map_or(actual, |offset| element(storage, input, offset));
                assert_eq!(
                    actual, expected,
                    "{storage:?} {offsets:?} on {}",
                    target.machine.processor.instruction_set
                );
            }
        });
    });
}

#[test]
fn stores_write_only_their_elements() {
    let mut memory = Guarded::new();
    let input: Vec<u8> = (0..64).map(|index| 255 - index).collect();
    each_pattern(|target, storage, offsets, span, expects_reloads| {
        let kernel = Kernel::new(target, |e, [input, output, _]| {
            e.expect_reloads(expects_reloads);
            let value = load(e, storage.lane(), input, 0, offsets.len());
            e.store(storage, output, offsets, value);
        });
        memory.at_either_end(span, |output| {
            let mut expected = output.to_vec();
            for (offset, lane) in offsets.iter().zip(input.chunks(storage.lane().bits() / 8)) {
                if let Some(offset) = *offset {
                    expected[offset as usize..][..storage.bytes()]
                        .copy_from_slice(&lane[..storage.bytes()]);
                }
            }
            kernel.run(&input, output, 0);
            assert_eq!(
                output, expected,
                "{storage:?} {offsets:?} on {}",
                target.machine.processor.instruction_set
            );
        });
    });
}

#[test]
fn gathers_take_signed_offsets() {
    let mut memory = Guarded::new();
    let by_instruction_and_by_lane = |target: Target| {
        [4, 32].map(|lanes| {
            let mut target = target.clone();
            target.machine.thresholds.gather_lanes = lanes;
            target
        })
    };
    for target in targets().flat_map(by_instruction_and_by_lane) {
        for (storage, index) in STORAGES.into_iter().flat_map(|s| [(s, Lane::I32), (s, Lane::I64)])
        {
            for lanes in lane_counts(&target, storage.lane().bits().max(index.bits())) {
                let size = storage.bytes() as i64;
                let offsets: Vec<_> = (0..lanes as i64).map(|i| (i * 7 % 8 - 3) * size).collect();
                let kernel = Kernel::new(&target, |e, [input, output, middle]| {
                    let (base, offsets) = (e.add(input, middle), e.int_lanes(index, &offsets));
                    let gathered = e.gather(storage, base, offsets, Access::ReadOnly);
                    store(e, output, 0, gathered);
                });
                memory.at_either_end(8 * storage.bytes(), |input| {
                    let mut output = [0u8; 64];
                    kernel.run(input, &mut output, 3 * size);
                    let expected: Vec<_> =
                        offsets.iter().map(|at| element(storage, input, at + 3 * size)).collect();
                    assert_eq!(from_bytes(&output, storage.lane().bits() / 8)[..lanes], expected);
                });
            }
        }
    }
}

#[test]
fn offsets_beyond_32_bits_reach_their_element() {
    for target in targets() {
        let mut output = [0];
        let kernel = Kernel::new(&target, |e, [input, output, far]| {
            let base = e.sub(input, far);
            let loaded = e.load(Storage::I32, base, &[Some(5 << 32)], Access::ReadOnly);
            store(e, output, 0, loaded);
        });
        kernel.run(&[42], &mut output, 5 << 32);
        assert_eq!(output, [42]);
    }
}

#[test]
fn an_ordered_load_is_not_moved_past_a_store() {
    for target in targets() {
        let lanes = target.machine.vector_bits / 32;
        let kernel = Kernel::new(&target, |e, [input, output, _]| {
            let offsets = run_of(Lane::I32, 0, lanes);
            let before = e.load(Storage::I32, output, &offsets, Access::Ordered);
            let new = load(e, Lane::I32, input, 0, lanes);
            store(e, output, 0, new);
            let after = e.load(Storage::I32, output, &offsets, Access::Ordered);
            let difference = e.sub(after, before);
            store(e, output, 0, difference);
        });
        let mut output = vec![3; lanes];
        kernel.run(&[10; 16], &mut output, 0);
        assert_eq!(output, vec![7; lanes]);
    }
}

#[test]
fn stack_buffers_are_aligned_and_distinct() {
    for target in targets() {
        let kernel = Kernel::new(&target, |e, [_, output, number]| {
            let buffers = [100, 120 << 10, 8].map(|bytes| (e.stack_buffer(bytes), bytes));
            for (buffer, bytes) in buffers {
                let size = e.int(Lane::I64, 1, bytes as i64);
                let value = e.add(number, size);
                store(e, buffer, 0, value);
                store(e, buffer, bytes / 8 - 1, value);
            }
            for (index, (buffer, _)) in buffers.into_iter().enumerate() {
                let value = e.load(Storage::I64, buffer, &[Some(0)], Access::Ordered);
                store(e, output, 2 * index, value);
                store(e, output, 2 * index + 1, buffer);
            }
        });
        let mut output = [0u64; 6];
        kernel.run(&[0], &mut output, 1);
        assert_eq!([output[0], output[2], output[4]], [101, (120 << 10) + 1, 9]);
        assert_eq!([output[1], output[3], output[5]].map(|address| address % 64), [0; 3]);
    }
}

#[test]
fn a_prefetch_of_memory_that_does_not_exist_is_harmless() {
    for target in targets() {
        let body = |e: &mut Emitter, [input, output, _]: [Value; 3]| {
            e.prefetch(input, 1 << 60);
            let value = load(e, Lane::I32, input, 0, 1);
            store(e, output, 0, value);
        };
        let assembly = program(&target, body).0.assembly_text().unwrap();
        assert_eq!(assembly.contains("prefetcht0"), target.machine.vector_bits > 128);
        let mut output = [0];
        Kernel::new(&target, body).run(&[42], &mut output, 0);
        assert_eq!(output, [42]);
    }
}

/// Before AVX, only a move takes an operand in memory that is not aligned.
#[test]
fn a_comparison_reads_unaligned_vectors() {
    for target in targets() {
        let kernel = Kernel::new(&target, |emitter, [input, output, _]| {
            let [a, b] = [0, 5].map(|first| load(emitter, Lane::F32, input, first, 4));
            let is_less = emitter.compare_float(crate::native::FloatCondition::Lt, a, b);
            store(emitter, output, 0, is_less);
        });
        let input = [0f32, 9.0, 2.0, 9.0, 4.0, 5.0, 6.0, 7.0, 8.0, 1.0];
        for (start, expected) in [(0, [1, 0, 1, 0]), (1, [0, 1, 0, 0])] {
            let mut output = [-1; 4];
            kernel.run(&input[start..], &mut output, 0);
            assert_eq!(output, expected);
        }
    }
}
